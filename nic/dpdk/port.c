//go:build dpdk && linux

#include "glue.h"

#include <errno.h>
#include <semaphore.h>
#include <string.h>

#include <rte_alarm.h>
#include <rte_dev.h>
#include <rte_dev_info.h>
#include <rte_ethdev.h>

#define TX_CHECKSUMS (RTE_ETH_TX_OFFLOAD_TCP_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM)
#define TX_SEGMENTATION (TX_CHECKSUMS | RTE_ETH_TX_OFFLOAD_TCP_TSO | RTE_ETH_TX_OFFLOAD_MULTI_SEGS)
#define RSS_FIELDS (RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP)

static bool lost[RTE_MAX_ETHPORTS];

// The callback only takes note: a port may not be closed from inside one.
static int on_lost(uint16_t port, enum rte_eth_event_type event, void *arg, void *detail)
{
	(void)event, (void)arg, (void)detail;
	__atomic_store_n(&lost[port], true, __ATOMIC_RELAXED);
	return 0;
}

bool duet_port_is_lost(uint16_t port)
{
	return __atomic_load_n(&lost[port], __ATOMIC_RELAXED);
}

static void watch_for_loss(uint16_t port)
{
	__atomic_store_n(&lost[port], false, __ATOMIC_RELAXED);
	// Registering again for a reused port number changes nothing.
	rte_eth_dev_callback_register(port, RTE_ETH_EVENT_INTR_RESET, on_lost, NULL);
	rte_eth_dev_callback_register(port, RTE_ETH_EVENT_INTR_RMV, on_lost, NULL);
	rte_eth_dev_callback_register(port, RTE_ETH_EVENT_RECOVERY_FAILED, on_lost, NULL);
}

int duet_port_attach(const char *bus, const char *name, const char *args)
{
	int err = rte_eal_hotplug_add(bus, name, args);
	if (err != 0)
		return err < -1 ? err : -EINVAL; // drivers return -1 for any cause
	// A port need not be named after its device.
	uint16_t port;
	RTE_ETH_FOREACH_DEV(port) {
		struct rte_eth_dev_info info;
		if (rte_eth_dev_info_get(port, &info) == 0 && strcmp(rte_dev_name(info.device), name) == 0) {
			watch_for_loss(port);
			return port;
		}
	}
	rte_eal_hotplug_remove(bus, name);
	return -ENODEV;
}

int duet_port_abilities(uint16_t port, struct duet_abilities *out)
{
	struct rte_eth_dev_info info;
	struct rte_ether_addr mac;
	int err;
	if ((err = rte_eth_dev_info_get(port, &info)) != 0 || (err = rte_eth_macaddr_get(port, &mac)) != 0 ||
	    (err = rte_eth_dev_get_mtu(port, &out->mtu)) != 0)
		return err;
	memcpy(out->mac, mac.addr_bytes, sizeof(out->mac));
	out->driver = info.driver_name;
	// This is rte_eth_dev_configure's own rule. A driver that states both limits may leave the FCS out of a frame, as gve does.
	out->max_mtu = info.max_mtu;
	if (info.max_mtu == UINT16_MAX || info.max_rx_pktlen <= info.max_mtu)
		out->max_mtu = RTE_MIN((uint32_t)info.max_mtu, info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);
	out->max_queues = RTE_MIN(info.max_rx_queues, info.max_tx_queues);
	out->rss = (info.flow_type_rss_offloads & RSS_FIELDS) != 0;
	out->checksum = (info.tx_offload_capa & TX_CHECKSUMS) == TX_CHECKSUMS;
	// A driver that states no limit on a chain may leave it at zero.
	uint16_t chain = info.tx_desc_lim.nb_seg_max;
	out->segmentation = (info.tx_offload_capa & TX_SEGMENTATION) == TX_SEGMENTATION &&
			    (chain == 0 || chain >= DUET_SUPER_MBUFS);
	return 0;
}

int duet_port_configure(uint16_t port, struct duet_port_config *config)
{
	struct rte_eth_dev_info info;
	int err = rte_eth_dev_info_get(port, &info);
	if (err != 0)
		return err;
	struct rte_eth_conf conf = {0};
	conf.rxmode.mtu = config->mtu;
	conf.rxmode.offloads = info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_CHECKSUM;
	// Tags stay in the frames, but a VF hears only the networks that it names.
	if (config->vlan_filter)
		conf.rxmode.offloads |= info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
	if (config->rss) {
		conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		conf.rx_adv_conf.rss_conf.rss_hf = info.flow_type_rss_offloads & RSS_FIELDS;
	}
	if (config->checksum)
		conf.txmode.offloads |= TX_CHECKSUMS;
	if (config->segmentation)
		conf.txmode.offloads |= TX_SEGMENTATION | (info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM);
	conf.intr_conf.rxq = config->interrupts;
	conf.intr_conf.rmv = (*info.dev_flags & RTE_ETH_DEV_INTR_RMV) != 0;
	if ((err = rte_eth_dev_configure(port, config->queues, config->queues, &conf)) != 0)
		return err;
	// Some drivers, net_tap for one, take the MTU only from this call.
	if (config->mtu != RTE_ETHER_MTU && (err = rte_eth_dev_set_mtu(port, config->mtu)) != 0 && err != -ENOTSUP)
		return err;
	if (config->promiscuous && (err = rte_eth_promiscuous_enable(port)) != 0)
		return err;
	return rte_eth_dev_adjust_nb_rx_tx_desc(port, &config->rx_ring, &config->tx_ring);
}

int duet_port_start(uint16_t port, const struct duet_port_config *config)
{
	int err = rte_eth_dev_start(port);
	if (err != 0)
		return err;
	// A device refuses these if it has no such filter, and a VF may lack the
	// trust for the first, which the list of groups makes up for.
	rte_eth_allmulticast_enable(port);
	if (config->vlan != 0)
		rte_eth_dev_vlan_filter(port, config->vlan, 1);
	return 0;
}

int duet_port_spread(uint16_t port, uint16_t queues, struct duet_rss *out)
{
	enum { GROUP = RTE_ETH_RETA_GROUP_SIZE, USUAL_KEY = 40 };
	struct rte_eth_dev_info info;
	int err = rte_eth_dev_info_get(port, &info);
	if (err != 0)
		return err;
	if (info.reta_size == 0 || info.reta_size > DUET_RSS_TABLE)
		return -ENOTSUP;
	struct rte_eth_rss_reta_entry64 groups[DUET_RSS_TABLE / GROUP] = {0};
	for (unsigned i = 0; i < info.reta_size; i++) {
		groups[i / GROUP].mask |= UINT64_C(1) << i % GROUP;
		groups[i / GROUP].reta[i % GROUP] = i % queues;
	}
	// Some devices take a table and cannot show it, and some the reverse.
	int updated = rte_eth_dev_rss_reta_update(port, groups, info.reta_size);
	if ((err = rte_eth_dev_rss_reta_query(port, groups, info.reta_size)) != 0 && updated != 0)
		return err;
	out->table_len = info.reta_size;
	for (unsigned i = 0; i < info.reta_size; i++)
		out->table[i] = groups[i / GROUP].reta[i % GROUP];

	out->key_len = info.hash_key_size != 0 ? info.hash_key_size : USUAL_KEY;
	struct rte_eth_rss_conf hash = {.rss_key = out->key, .rss_key_len = out->key_len};
	if ((err = rte_eth_dev_rss_hash_conf_get(port, &hash)) != 0)
		return err;
	out->ipv4 = (hash.rss_hf & RTE_ETH_RSS_IPV4) != 0;
	out->tcp4 = (hash.rss_hf & RTE_ETH_RSS_NONFRAG_IPV4_TCP) != 0;
	out->ipv6 = (hash.rss_hf & RTE_ETH_RSS_IPV6) != 0;
	out->tcp6 = (hash.rss_hf & RTE_ETH_RSS_NONFRAG_IPV6_TCP) != 0;
	return 0;
}

void duet_port_list_groups(uint16_t port, void *macs, uint32_t count)
{
	rte_eth_dev_set_mc_addr_list(port, macs, count);
}

void duet_port_take_all_groups(uint16_t port, bool on)
{
	if (on)
		rte_eth_allmulticast_enable(port);
	else
		rte_eth_allmulticast_disable(port);
}

void duet_port_drops(uint16_t port, struct duet_drops *out)
{
	struct rte_eth_stats stats;
	if (rte_eth_stats_get(port, &stats) == 0)
		*out = (struct duet_drops){stats.imissed, stats.rx_nombuf, stats.ierrors, stats.oerrors};
}

int duet_port_interrupt_fd(uint16_t port, uint16_t queue)
{
	return rte_eth_dev_rx_intr_ctl_q_get_fd(port, queue);
}

void duet_port_mac(uint16_t port, uint8_t mac[6])
{
	struct rte_ether_addr now;
	if (rte_eth_macaddr_get(port, &now) == 0)
		memcpy(mac, now.addr_bytes, sizeof(now.addr_bytes));
}

bool duet_port_has_carrier(uint16_t port)
{
	struct rte_eth_link link;
	int err = rte_eth_link_get_nowait(port, &link);
	return err == -ENOTSUP || (err == 0 && link.link_status == RTE_ETH_LINK_UP); // A driver need not know.
}

uint32_t duet_port_register(uint16_t port, unsigned index)
{
	uint32_t words[256];
	struct rte_dev_reg_info dump = {0}; // without data, which asks for the size
	if (rte_eth_dev_get_reg_info(port, &dump) != 0 || dump.width != sizeof(*words) || dump.length > RTE_DIM(words) ||
	    index >= dump.length)
		return 0;
	dump.data = words;
	return rte_eth_dev_get_reg_info(port, &dump) == 0 ? words[index] : 0;
}

int duet_port_leave_vlan(uint16_t port, uint16_t vlan)
{
	return rte_eth_dev_vlan_filter(port, vlan, 0);
}

int duet_port_close(uint16_t port)
{
	int stopped = rte_eth_dev_stop(port);
	int closed = rte_eth_dev_close(port);
	return stopped != 0 ? stopped : closed;
}

static struct {
	uint16_t port;
	int result;
	sem_t done;
} closing;

static void close_now(void *arg)
{
	(void)arg;
	closing.result = duet_port_close(closing.port);
	sem_post(&closing.done);
}

int duet_port_close_on_interrupt_thread(uint16_t port)
{
	closing.port = port;
	sem_init(&closing.done, 0, 0);
	if (rte_eal_alarm_set(1, close_now, NULL) != 0)
		return duet_port_close(port);
	while (sem_wait(&closing.done) != 0)
		;
	return closing.result;
}

int duet_port_detach(const char *bus, const char *name)
{
	return rte_eal_hotplug_remove(bus, name);
}
