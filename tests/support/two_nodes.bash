# To be sourced. Starts the script again on the first of two nodes, 10.77.0.1 and 10.77.0.2, and gives it the command
# prefix `on_second_node`. The nodes are network namespaces joined by a virtual cable, and they end with the script.
# Exits with 77 if the system allows none.
if [[ -z ${ON_FIRST_NODE:-} ]]; then
  isolate=(unshare --user --map-root-user --net --mount --uts)
  "${isolate[@]}" true 2>/dev/null || isolate=(unshare --net --mount --uts)
  "${isolate[@]}" ip link add cable type veth peer name other-end || exit 77
  ON_FIRST_NODE=1 exec "${isolate[@]}" bash "$0" "$@"
fi

# UCX finds its devices in /sys, which shows the network of whoever mounted it.
mount -t sysfs sysfs /sys || exit 77
hostname first
coproc holder { exec unshare --net --mount --uts sh -c 'hostname second; mount -t sysfs sysfs /sys; echo ready; read -r _'; }
read -r -u "${holder[0]}" _
on_second_node=(nsenter --target "$holder_PID" --net --mount --uts --wd)
ip link add cable type veth peer name cable netns "$holder_PID"
bring_up() { printf '%s\n' 'link set lo up' "address add $1/24 dev cable" 'link set cable up'; }
bring_up 10.77.0.1 | ip -batch -
bring_up 10.77.0.2 | "${on_second_node[@]}" ip -batch -
until [[ $(cat /sys/class/net/cable/operstate; "${on_second_node[@]}" cat /sys/class/net/cable/operstate) == up?up ]]; do
  sleep 0.05
done
