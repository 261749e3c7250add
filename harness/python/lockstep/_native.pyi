from collections.abc import Callable, Sequence
import enum
import os


def version() -> str: ...

class Call:
    """One collective call, apart from its arrays."""

    def __init__(self, collective: str, type: str = 'f32', op: str = 'sum', count: int = 0, *, root: int = 0, shift: int = 1, counts: Sequence[int] = (), reproducible: bool = False, algorithm: str = '', wide_partials: bool = False) -> None: ...

    @property
    def collective(self) -> str: ...

    @property
    def type(self) -> str: ...

    @property
    def op(self) -> str: ...

    @property
    def count(self) -> int:
        """Elements in one block."""

    @property
    def root(self) -> int: ...

    @property
    def shift(self) -> int: ...

    @property
    def counts(self) -> list[int]: ...

    @property
    def reproducible(self) -> bool: ...

    @property
    def algorithm(self) -> str: ...

    @property
    def wide_partials(self) -> bool: ...

    @property
    def block_bytes(self) -> int:
        """Of the largest block."""

    def __repr__(self) -> str: ...

def elements(arg0: Call, arg1: int, arg2: int, /) -> tuple[int | None, int | None]: ...

def size_of(arg: str, /) -> int: ...

def evaluate(arg0: Call, arg1: Sequence[tuple[tuple[int, int], tuple[int, int]]], /) -> list[bytearray | None]: ...

def error_bounds(arg0: Call, arg1: Sequence[tuple[tuple[int, int], tuple[int, int]]], /) -> list[float]: ...

def encode_float(arg0: str, arg1: float, /) -> bytes: ...

def crc32(arg: tuple[int, int], /) -> str: ...

class Borrowed:
    @property
    def address(self) -> int: ...

    @property
    def count(self) -> int: ...

    @property
    def code_and_bits(self) -> tuple[int, int]: ...

    @property
    def is_contiguous(self) -> bool: ...

    @property
    def is_writable(self) -> bool: ...

def borrow(arg: object, /) -> Borrowed | None: ...

def address_of(arg: object, /) -> int: ...

def default_backend() -> str:
    """
    LOCKSTEP_BACKEND if it is set; otherwise cuda if there is a GPU, and host if not.
    """

def why_unavailable(backend: str) -> str:
    """Why a backend can't be used here, or an empty string."""

class Device:
    """A GPU, an emulated GPU or the host."""

    def __init__(self, index: int = 0, backend: str | None = None) -> None: ...

    @staticmethod
    def count(backend: str | None = None) -> int: ...

    @property
    def backend(self) -> str: ...

    @property
    def index(self) -> int: ...

    @property
    def name(self) -> str: ...

    def __repr__(self) -> str: ...

class Memory:
    def __init__(self, arg0: Device, arg1: int, /) -> None: ...

    @property
    def address(self) -> int: ...

def copy(arg0: Device, arg1: int, arg2: int, arg3: int, arg4: int, /) -> None: ...

class Stream:
    """A stream that is independent of the default one."""

    def __init__(self, device: Device) -> None: ...

    @property
    def cuda_stream(self) -> int: ...

    def synchronize(self) -> None: ...

    def is_idle(self) -> bool: ...

class Event:
    def __init__(self, arg: Device, /) -> None: ...

    def record(self, arg: int, /) -> None: ...

    def hold(self, arg: int, /) -> None: ...

class Marker:
    @staticmethod
    def on(arg0: Device, arg1: int, /) -> Marker | None:
        """After the stream's work so far. None while it is being captured."""

    def has_passed(self) -> bool: ...

class Topology:
    """GPUs, switches, NICs and the links between them."""

    def __init__(self, source: str | os.PathLike[str], *, nodes: int | None = None, gpu: str | None = None) -> None:
        """From a preset's name, 'local' or a file."""

    @staticmethod
    def preset_names() -> list[str]: ...

    @property
    def name(self) -> str: ...

    @property
    def nodes(self) -> int: ...

    @property
    def gpus_per_node(self) -> int: ...

    @property
    def nics_per_node(self) -> int: ...

    @property
    def assumptions(self) -> list[str]: ...

    def describe(self) -> str: ...

class Layout:
    """Where a communicator's ranks are."""

    def __init__(self, ranks: int, topology: Topology | None = None) -> None:
        """Rank r is on the topology's GPU r; without one, all are joined alike."""

    @property
    def ranks(self) -> int: ...

    @property
    def nodes(self) -> int: ...

    def node_of(self, rank: int) -> int: ...

    def ranks_of(self, node: int) -> list[int]: ...

    @property
    def rings(self) -> list[list[int]]:
        """Cyclic orders of all ranks that follow the fastest links."""

class PeerAccess(enum.Enum):
    """How much of other ranks' memory a rank can touch."""

    MESSAGES = 0

    SCRATCH = 1

    BUFFERS = 2

class Placement(enum.Enum):
    ANY = 0

    OUT_OF_PLACE = 1

    IN_PLACE = 2

class Request:
    """A call on a layout: what algorithms and selectors are asked about."""

    def __init__(self, call: Call, layout: Layout, *, access: PeerAccess = PeerAccess.MESSAGES, placement: Placement = Placement.ANY, on_host: bool = False) -> None: ...

    @property
    def call(self) -> Call: ...

    @property
    def layout(self) -> Layout: ...

    @property
    def ranks(self) -> int: ...

    @property
    def access(self) -> PeerAccess: ...

    @property
    def placement(self) -> Placement: ...

    @property
    def on_host(self) -> bool: ...

class Index:
    """A number that may depend on the counter of a loop or a fan."""

    def __init__(self, constant: int) -> None: ...

    @staticmethod
    def counter() -> Index: ...

    def at(self, counter: int) -> int: ...

    def through(self, table: Sequence[int]) -> Index:
        """Looks this number up."""

    def __add__(self, arg: int, /) -> Index: ...

    def __radd__(self, arg: int, /) -> Index: ...

    def __sub__(self, arg: int, /) -> Index: ...

    def __rsub__(self, arg: int, /) -> Index: ...

    def __mul__(self, arg: int, /) -> Index: ...

    def __rmul__(self, arg: int, /) -> Index: ...

    def __mod__(self, arg: int, /) -> Index: ...

class Operand:
    """A chunk of memory, or one end of a connection."""

    def of(self, rank: Index | int) -> Operand:
        """The same place in another rank's memory."""

    def wide(self) -> Operand:
        """Scratch or a connection in the type that reductions accumulate in."""

    def for_each(self, count: int) -> Operand:
        """One operand for each counter value below `count`."""

def input(chunk: Index | int) -> Operand: ...

def output(chunk: Index | int) -> Operand: ...

def scratch(chunk: Index | int) -> Operand: ...

def from_(peer: Index | int, channel: Index | int = 0) -> Operand: ...

def to(peer: Index | int, channel: Index | int = 0) -> Operand: ...

class Lane:
    """Appends steps to one lane."""

    def copy(self, source: Operand, destinations: Sequence[Operand], width: int = 1) -> None: ...

    def reduce(self, sources: Sequence[Operand], destinations: Sequence[Operand], width: int = 1) -> None: ...

    def finish(self, sources: Sequence[Operand], destinations: Sequence[Operand], width: int = 1) -> None:
        """The reduce that completes a result."""

    def switch_finish(self, source: Operand, destinations: Sequence[Operand], width: int = 1) -> None:
        """
        Finishes the sum of that chunk or channel of every rank, through the switch.
        """

    def multicast(self, source: Operand, destination: Operand, width: int = 1) -> None:
        """Copies to that chunk or channel of every rank, through the switch."""

    def switch_finish_and_multicast(self, source: Operand, destination: Operand, width: int = 1) -> None: ...

    def signal(self, peer: Index | int, channel: Index | int = 0) -> None: ...

    def wait(self, peer: Index | int, channel: Index | int = 0) -> None: ...

    def repeat(self, count: int, body: Callable[[Index], None]) -> None:
        """
        Runs the steps that `body` adds `count` times. It is called once, with the counter.
        """

    def after(self, other: Lane) -> None:
        """
        What this lane does next comes after all that `other` has been given so far.
        """

class PlanBuilder:
    """Makes one rank's plan."""

    @property
    def rank(self) -> int: ...

    @property
    def ranks(self) -> int: ...

    def split_blocks(self, pieces: int) -> None: ...

    def set_depth(self, messages: int) -> None: ...

    def allocate_scratch(self, chunks: int, *, wide: bool = False) -> int:
        """Returns the first of the chunks."""

    def add_lane(self) -> Lane: ...

class Verdict:
    """What the verifier found. The properties hold only if it is ok."""

    @property
    def ok(self) -> bool: ...

    def __bool__(self) -> bool: ...

    @property
    def problems(self) -> list[str]: ...

    @property
    def needs_even_pieces(self) -> bool: ...

    @property
    def touches_peer_scratch(self) -> bool: ...

    @property
    def touches_peer_buffers(self) -> bool: ...

    def gives_reference_bits(self, type: str, op: str = 'sum') -> bool: ...

class PlanSet:
    """Every rank's plan for one collective."""

    @staticmethod
    def read(path: str | os.PathLike[str]) -> PlanSet:
        """Lockstep's JSON, MSCCL's XML or MSCCL++'s JSON."""

    def write(self, path: str | os.PathLike[str]) -> None: ...

    def verify(self) -> Verdict: ...

    @property
    def name(self) -> str: ...

    @property
    def collective(self) -> str: ...

    @property
    def ranks(self) -> int: ...

    @property
    def notes(self) -> list[str]:
        """What reading the file assumed or changed."""

class NativeKernel:
    """A kernel that GPUs run in place of a plan."""

    def __init__(self, name: str, image: bytes | None = None, *, useful_threads: int = 1, shared_bytes: int = 0, packet_bytes: int = 0, ranks_wait: bool = True) -> None:
        """`image` is a fatbin, a cubin or PTX; None is the library's own."""

    @property
    def name(self) -> str: ...

class Algorithm:
    """A way to run some collectives: a plan, and perhaps a native kernel."""

    def __init__(self, name: str, collectives: Sequence[str], plan: Callable[[Request, PlanBuilder], None], *, summary: str = '', obstacle: Callable[[Request], str] | None = None, reference_order: Callable[[Request], bool] | None = None, estimate_us: Callable[[Request], float] | None = None, native: Callable[[Request], NativeKernel] | None = None) -> None: ...

    @staticmethod
    def from_plans(plans: PlanSet) -> Algorithm:
        """Proves the plans, and applies only where the proof holds."""

    @property
    def name(self) -> str: ...

    @property
    def summary(self) -> str: ...

    @property
    def collectives(self) -> list[str]: ...

    @property
    def is_native(self) -> bool: ...

    def obstacle(self, request: Request) -> str:
        """Why it does not apply, or an empty string."""

    def plan(self, request: Request, builder: PlanBuilder) -> None:
        """Adds its steps to a builder, as part of another algorithm."""

    def plans(self, request: Request) -> PlanSet:
        """Every rank's plan, to verify or save."""

class Candidate:
    @property
    def name(self) -> str: ...

    @property
    def obstacle(self) -> str:
        """Why it does not apply, or an empty string."""

    @property
    def estimate_us(self) -> float | None:
        """None where it does not apply."""

class Choice:
    """A selector's answer. Zero leaves the launch shape to the library."""

    def __init__(self, algorithm: str, reason: str = 'the selector chose it', *, blocks: int = 0, threads: int = 0) -> None: ...

    @property
    def algorithm(self) -> str: ...

    @property
    def reason(self) -> str: ...

class Decision:
    """What was chosen and why. Print it for the whole story."""

    @property
    def algorithm(self) -> str: ...

    @property
    def reason(self) -> str: ...

    @property
    def candidates(self) -> list[Candidate]: ...

    def __str__(self) -> str: ...

def select_by_cost(request: Request, candidates: Sequence[Candidate]) -> Choice | None:
    """The default selector: the candidate with the lowest estimate."""

class AlgorithmCollection:
    """Algorithms, and how to choose among them."""

    def __init__(self) -> None:
        """The built-in algorithms and the default selector."""

    @property
    def names(self) -> list[str]: ...

    def find(self, name: str) -> Algorithm:
        """Takes parameters too, as in 'tree:4'."""

    def decide(self, request: Request) -> Decision: ...

class CollectionBuilder:
    """Starts empty. Each method returns the builder."""

    def __init__(self) -> None: ...

    def add_defaults(self) -> CollectionBuilder: ...

    def add(self, algorithm: Algorithm) -> CollectionBuilder: ...

    def selector(self, selector: Callable[[Request, Sequence[Candidate]], Choice | None]) -> CollectionBuilder:
        """It must answer alike on every rank. None passes the question on."""

    def fallback_selector(self, selector: Callable[[Request, Sequence[Candidate]], Choice | None]) -> CollectionBuilder:
        """Asked when the selector passes. The default is select_by_cost."""

    def build(self) -> AlgorithmCollection: ...

class ProfileEntry:
    @property
    def collective(self) -> str: ...

    @property
    def min_bytes(self) -> int: ...

    @property
    def max_bytes(self) -> int: ...

    @property
    def algorithm(self) -> str: ...

    @property
    def time_us(self) -> float: ...

class Profile:
    """The choices that measured best on one machine."""

    @staticmethod
    def read(path: str | os.PathLike[str]) -> Profile: ...

    def write(self, path: str | os.PathLike[str]) -> None:
        """Saves the entries, and keeps the file's others."""

    @property
    def entries(self) -> list[ProfileEntry]: ...

def select_by_profile(profile: Profile, devices: Sequence[Device], layout: Layout | None = None) -> Callable[[Request, list[Candidate]], Choice | None]:
    """
    A selector for a communicator on these devices, one a rank. Another machine's profile is refused.
    """

def tune(arg0: AlgorithmCollection, arg1: str, arg2: int, arg3: int, arg4: Sequence[Call], arg5: Sequence[int], arg6: Sequence[str], arg7: Sequence[tuple[int, int]], arg8: int, arg9: int, /) -> Profile: ...

class Rank:
    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    @property
    def device(self) -> Device: ...

    @property
    def transports(self) -> list[str]: ...

    @property
    def lost_ranks(self) -> list[int]: ...

    def submit(self, call: Call, input: int, output: int, stream: int, scalar: int = 0, scalar_on_device: bool = False) -> None: ...

    def send(self, arg0: int, arg1: int, arg2: str, arg3: int, arg4: int, /) -> None: ...

    def receive(self, arg0: int, arg1: int, arg2: str, arg3: int, arg4: int, /) -> None: ...

    def decide(self, arg: Call, /) -> Decision: ...

    def synchronize(self, arg: int, /) -> None: ...

    def check(self) -> None: ...

    def set_timeout(self, arg: float, /) -> None: ...

    def abort(self) -> None: ...

    def close(self) -> None: ...

def group(arg0: Sequence[Rank], arg1: Callable[[], None], /) -> None: ...

class Settings:
    """How to make a communicator. Every rank gives the same."""

    def __init__(self, *, timeout: float = 300.0, reproducible: bool = False, wide_partials: bool = False, compare_results: bool = False, scratch_bytes: int = 0, transport: str = '', algorithms: AlgorithmCollection | None = None, layout: Layout | None = None, max_blocks: int = 0, uses_switch: bool = True) -> None:
        """`timeout` is in seconds."""

def make_unique_id() -> bytes:
    """
    Starts a rendezvous in this process, which must live until all ranks have joined.
    """

def set_default_interface(arg: str, /) -> None: ...

def set_default_interface_from_list(arg: str, /) -> None: ...

class Job:
    """One participant's way to meet the others."""

    @staticmethod
    def from_id(id: bytes, size: int, ranks: Sequence[int]) -> Job:
        """This participant holds `ranks`, of `size` in all."""

    @staticmethod
    def from_environment() -> Job:
        """From what mpirun, srun or torchrun set."""

    @staticmethod
    def from_exchange(exchange: Callable[[bytes, float], Sequence[bytes]]) -> Job:
        """
        Over `exchange(mine, timeout)`, which returns what every participant gave, in one order.
        """

def create(arg0: Sequence[Device], arg1: Settings, /) -> list[Rank]: ...

def join(arg0: Job, arg1: Sequence[Device], arg2: Settings, /) -> list[Rank]: ...

def split(arg0: Rank, arg1: int, arg2: int, /) -> list[Rank]: ...

def shrink(arg0: Rank, arg1: Sequence[int], /) -> list[Rank]: ...

def grow(arg0: Rank, arg1: bytes, arg2: int, /) -> list[Rank]: ...

class Envelope:
    @property
    def source(self) -> int: ...

    @property
    def destination(self) -> int: ...

    @property
    def tag(self) -> int: ...

    @property
    def bytes(self) -> int:
        """Of the message, which may be shorter than the array that received it."""

class Transfer:
    """A send or a receive under way. Dropping it cancels it."""

    def test(self) -> bool:
        """Whether it has ended."""

    def wait(self, timeout: float | None = None) -> Envelope:
        """After a `timeout`, in seconds, it may be asked again."""

    def cancel(self) -> bool:
        """
        Ends it, and its partner, with AbortedError. False if it had already ended.
        """

class Mailbox:
    def __init__(self, arg: Rank, /) -> None: ...

    def post(self, arg0: bool, arg1: object, arg2: int, arg3: int, arg4: int, arg5: int, arg6: int, /) -> Transfer: ...

class QueueEntry:
    def __init__(self, timeout: float | None = None, is_reservation: bool = False) -> None: ...

    def copy(self, arg0: int, arg1: Sequence[int], arg2: int, arg3: Sequence[int], arg4: Sequence[int], arg5: int, /) -> None: ...

    def submit(self, arg0: Call, arg1: int, arg2: int, arg3: int, /) -> None: ...

    def exchange(self, arg0: str, arg1: Sequence[tuple[int, int]], arg2: Sequence[tuple[int, int]], /) -> None: ...

    @property
    def number(self) -> int: ...

    @property
    def is_done(self) -> bool: ...

    @property
    def has_failed(self) -> bool: ...

    def check(self) -> None: ...

class HostQueue:
    def __init__(self, arg0: Rank, arg1: float, /) -> None: ...

    def add(self, entry: QueueEntry, reservation: QueueEntry | None, is_awaited: bool) -> None: ...

    def release(self, arg: QueueEntry, /) -> None: ...

    def keep_behind(self, arg0: QueueEntry, arg1: QueueEntry, /) -> None: ...

    def wait(self, entry: QueueEntry, timeout: float | None = None) -> bool: ...

    def notify(self, entry: QueueEntry | None, notice: int) -> None: ...

    def next_notice(self) -> int | None: ...

    def set_timeout(self, arg: float, /) -> None: ...

    def abort(self) -> None: ...

    @property
    def is_idle(self) -> bool: ...

    def close(self) -> None: ...

def exchange(arg0: Rank, arg1: str, arg2: Sequence[tuple[int, int]], arg3: Sequence[tuple[int, int]], arg4: int, /) -> None: ...

def call_site(arg0: object, arg1: tuple[str, ...], /) -> object:
    """Its code object and the offset of its instruction."""

class Model:
    """A machine as the simulator knows it."""

    def __init__(self, topology: Topology) -> None:
        """With the usual values for its hardware."""

    @staticmethod
    def read(path: str | os.PathLike[str]) -> Model: ...

    @staticmethod
    def calibrate(logs: Sequence[str | os.PathLike[str]], topology: Topology | None = None) -> Model:
        """
        Fits a model to one machine's logs from nccl-tests or `lockstep bench`.
        """

    def to_json(self) -> str: ...

    @property
    def topology(self) -> Topology: ...

    @property
    def library(self) -> str:
        """Whose measurements it was fitted to."""

    @property
    def assumptions(self) -> list[str]: ...

class Prediction:
    @property
    def bytes(self) -> int: ...

    @property
    def time_us(self) -> float: ...

    @property
    def range_us(self) -> tuple[float, float]:
        """Meant to hold nine measurements in ten."""

    @property
    def extrapolation(self) -> str:
        """How far it lies beyond a fitted model's measurements."""

    @property
    def busbw_gbs(self) -> float: ...

    @property
    def algorithm(self) -> str: ...

    @property
    def bottleneck(self) -> str: ...

def simulate(arg0: Model, arg1: str, arg2: int, arg3: int, arg4: Call, arg5: Sequence[int], arg6: Sequence[tuple[int, float]], arg7: Sequence[tuple[str, float]], arg8: AlgorithmCollection, /) -> list[Prediction]: ...
