// What one job gets of a machine's links, found by following the routes that NCCL would take.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "calibration/parameters.h"
#include "lockstep/layout.h"

namespace lockstep::timing {
namespace {

// A job has the first GPUs of each node, and its ranks follow their order.
class Seating {
 public:
  Seating(const Topology& topology, const JobShape& job) : topology_(topology), job_(job) {}

  int gpu_of(int rank) const {
    return rank / job_.gpus_per_node * topology_.gpus_per_node() + rank % job_.gpus_per_node;
  }
  int domain_of(int rank) const { return rank / ranks_per_domain(); }
  int last_domain() const { return domain_of(job_.ranks() - 1); }
  int first_rank(int domain) const { return std::min(domain * ranks_per_domain(), job_.ranks()); }

  std::vector<int> gpus_of(int domain, int domains = 1) const {
    std::vector<int> gpus;
    for (int rank = first_rank(domain); rank < first_rank(domain + domains); ++rank)
      gpus.push_back(gpu_of(rank));
    return gpus;
  }

  // The job's GPUs on the node of this one, or on a node outside its domain.
  std::vector<int> beside(int gpu) const { return gpus_of_node(topology_.node_of(gpu)); }
  std::vector<int> far_from(int domain) const { return gpus_of_node(domain == 0 ? job_.nodes - 1 : 0); }

 private:
  int ranks_per_domain() const { return topology_.network().nvlink_domain_nodes * job_.gpus_per_node; }

  std::vector<int> gpus_of_node(int node) const {
    std::vector<int> gpus;
    gpus.reserve(job_.gpus_per_node);
    for (int seat = 0; seat < job_.gpus_per_node; ++seat)
      gpus.push_back(node * topology_.gpus_per_node() + seat);
    return gpus;
  }

  const Topology& topology_;
  const JobShape& job_;
};

// The blocks that cross each link of one NVLink domain.
class DomainLoad {
 public:
  DomainLoad(const Topology& topology, const Seating& seating, int domain)
      : topology_(topology), seating_(seating), domain_(domain) {}

  // NCCL prefers NVLink through a third GPU to PCIe, both to a GPU of the node and to the receiver's rail.
  void add(int from, int to, double blocks) {
    int relay = from;
    if (domain_of(from) != domain_of(to)) {
      const int on_rail = from - from % topology_.gpus_per_node() + to % topology_.gpus_per_node();
      if (on_rail != from && topology_.has_nvlink(from, on_rail)) relay = on_rail;
    } else if (from != to && !topology_.has_nvlink(from, to)) {
      relay = relay_between(from, to);
    }
    add_route(from, relay, blocks);
    add_route(relay, to, blocks);
  }

  void add_route(int from, int to, double blocks) {
    topology_.route(from, to, path_);
    for (const LinkId id : path_) {
      const int node = id / topology_.links_per_node();
      if (node >= topology_.nodes() || node / topology_.network().nvlink_domain_nodes != domain_) continue;
      Load& load = loads_[id];
      load.blocks += blocks;
      load.is_local = load.is_local || domain_of(from) == domain_of(to);
    }
  }

  // The blocks on the busiest link, were it as fast as `gbs`: of those that join GPUs, or of the others.
  double local_blocks(double gbs) const { return busiest(true) * gbs; }
  double network_blocks(double gbs) const { return busiest(false) * gbs; }

 private:
  struct Load {
    double blocks = 0;
    bool is_local = false;
  };

  int domain_of(int gpu) const { return gpu / topology_.gpus_per_domain(); }

  double route_gbs(int from, int to) const {
    double gbs = HUGE_VAL;
    for (const LinkId id : topology_.route(from, to)) gbs = std::min(gbs, topology_.link(id).payload_gbs());
    return gbs;
  }

  // The GPU with the widest NVLinks to both, or else `from`.
  int relay_between(int from, int to) const {
    int relay = from;
    double widest_gbs = 0;
    for (const int gpu : seating_.beside(from)) {
      if (!topology_.has_nvlink(from, gpu) || !topology_.has_nvlink(gpu, to)) continue;
      const double gbs = std::min(route_gbs(from, gpu), route_gbs(gpu, to));
      if (gbs > widest_gbs) relay = gpu;
      widest_gbs = std::max(widest_gbs, gbs);
    }
    return relay;
  }

  double busiest(bool is_local) const {
    double most = 0;
    for (const auto& [id, load] : loads_) {
      if (load.is_local == is_local) most = std::max(most, load.blocks / topology_.link(id).payload_gbs());
    }
    return most;
  }

  const Topology& topology_;
  const Seating& seating_;
  int domain_;
  std::map<LinkId, Load> loads_;
  std::vector<LinkId> path_;
};

class JobSurvey {
 public:
  JobSurvey(const Topology& topology, const Hardware& hardware, const JobShape& job, const Call& call)
      : topology_(topology), hardware_(hardware), job_(job), call_(call) {}

  JobLinks run() {
    survey_ring();
    if (seating_.last_domain() > 0) survey_nics();
    if (call_.collective == Collective::gather || call_.collective == Collective::scatter) {
      survey_pairs(seating_.domain_of(call_.root));
    } else if (call_.collective == Collective::all_to_all || call_.collective == Collective::send_recv) {
      for (const int domain : std::set{0, seating_.last_domain()}) survey_pairs(domain);
    }
    return links_;
  }

 private:
  double latency_us(int from, int to) const {
    double total_us = 0;
    for (const LinkId id : topology_.route(from, to)) total_us += topology_.link(id).latency_us;
    return total_us;
  }

  void survey_ring() {
    const std::vector<int> gpus = seating_.gpus_of(0);
    const int size = gpus.size();
    if (size == 1) return;
    const Layout layout = Layout::of(topology_, gpus);
    for (int place = 0; place < size; ++place) {
      const RingOrder& ring = layout.rings[0];
      links_.local_hop_us += latency_us(gpus[ring.rank_at(place)], gpus[ring.rank_at((place + 1) % size)]);
    }
    links_.local_hop_us /= size;
    double gbs = layout.ring_gbs;
    // A ring that leaves the domain need not close inside it.
    if (gbs < hardware_.local_gbs && seating_.last_domain() > 0)
      gbs = std::max(gbs, Layout::of(topology_, seating_.gpus_of(0, 2)).ring_gbs);
    links_.ring_share = std::min(gbs, hardware_.memory_gbs) / hardware_.local_gbs;
  }

  // Every channel passes through every domain, so the last, which may be partly filled, sets the pace.
  void survey_nics() {
    const int domain = seating_.last_domain();
    const int far = seating_.far_from(domain)[0];
    DomainLoad load(topology_, seating_, domain);
    std::set<std::pair<int, int>> nics;
    for (const int gpu : seating_.gpus_of(domain)) {
      if (!nics.emplace(topology_.node_of(gpu), topology_.nic_of(gpu)).second) continue;
      load.add_route(gpu, far, 1);
      load.add_route(far, gpu, 1);
    }
    links_.nics = nics.size() / std::max(1.0, load.network_blocks(hardware_.nic_gbs));
    links_.network_hop_us = latency_us(0, seating_.gpus_of(1)[0]);
  }

  void survey_pairs(int domain) {
    DomainLoad load(topology_, seating_, domain);
    if (call_.collective == Collective::send_recv) {
      add_neighbours(load, domain);
    } else {
      add_all_peers(load, domain);
    }
    links_.local_blocks = std::max(links_.local_blocks, load.local_blocks(hardware_.local_gbs));
    links_.network_blocks = std::max(links_.network_blocks, load.network_blocks(hardware_.nic_gbs));
  }

  void add_neighbours(DomainLoad& load, int domain) const {
    for (int rank = seating_.first_rank(domain); rank < seating_.first_rank(domain + 1); ++rank) {
      load.add(seating_.gpu_of(rank), seating_.gpu_of(send_recv_target(call_, job_.ranks(), rank)), 1);
      const int source = send_recv_source(call_, job_.ranks(), rank);
      if (seating_.domain_of(source) != domain) load.add(seating_.gpu_of(source), seating_.gpu_of(rank), 1);
    }
  }

  // All nodes outside the domain load its links alike, so one stands for them.
  void add_all_peers(DomainLoad& load, int domain) const {
    const std::vector<int> gpus = seating_.gpus_of(domain);
    const int far_nodes = (job_.ranks() - std::ssize(gpus)) / job_.gpus_per_node;
    const std::vector<int> far_gpus = far_nodes > 0 ? seating_.far_from(domain) : std::vector<int>();
    const bool sends = call_.collective != Collective::gather;
    const bool receives = call_.collective != Collective::scatter;
    for (const int gpu : gpus) {
      if (has_root(call_.collective) && gpu != seating_.gpu_of(call_.root)) continue;
      for (const int peer : gpus) load.add(sends ? gpu : peer, sends ? peer : gpu, 1);
      for (const int peer : far_gpus) {
        if (sends) load.add(gpu, peer, far_nodes);
        if (receives) load.add(peer, gpu, far_nodes);
      }
    }
  }

  const Topology& topology_;
  const Hardware& hardware_;
  const JobShape& job_;
  const Call& call_;
  Seating seating_{topology_, job_};
  JobLinks links_;
};

}  // namespace

JobLinks JobLinks::of(const Topology& topology, const Hardware& hardware, const JobShape& job,
                      const Call& call) {
  return JobSurvey(topology, hardware, job, call).run();
}

}  // namespace lockstep::timing
