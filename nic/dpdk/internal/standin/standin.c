//go:build dpdk && linux

#include "standin.h"

#include <dlfcn.h>
#include <errno.h>

#include <rte_cycles.h>
#include <rte_dev.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_timer.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

// Only DPDK's headers for drivers declare these, and distributions leave those out.
struct rte_eth_dev *rte_eth_dev_allocated(const char *name);
int rte_eth_dev_callback_process(struct rte_eth_dev *dev, enum rte_eth_event_type event, void *detail);

static _Atomic enum standin_driver acting;
static _Atomic int network_mtu;
static _Atomic bool hung;
static struct rte_timer watchdog;

void standin_become(enum standin_driver driver, int mtu)
{
	acting = driver;
	network_mtu = mtu;
	hung = false;
}

void standin_hang(void)
{
	hung = true;
}

// rte_eth_dev_configure calls this too, and so enforces the limits on the MTU.
int rte_eth_dev_info_get(uint16_t port, struct rte_eth_dev_info *info)
{
	int err = REAL(rte_eth_dev_info_get)(port, info);
	if (acting == STANDIN_ENA)
		info->driver_name = "net_ena";
	if (acting == STANDIN_GVE) {
		info->driver_name = "net_gve";
		info->max_mtu = network_mtu;
		info->max_rx_pktlen = network_mtu + RTE_ETHER_HDR_LEN;
	}
	return err;
}

static uint16_t refuse_ipv6(void *queue, struct rte_mbuf **frames, uint16_t count)
{
	(void)queue;
	for (uint16_t i = 0; i < count; i++) {
		uint64_t flags = frames[i]->ol_flags;
		if ((flags & RTE_MBUF_F_TX_IPV6) != 0 && (flags & (RTE_MBUF_F_TX_L4_MASK | RTE_MBUF_F_TX_TCP_SEG)) != 0) {
			rte_errno = ENOTSUP;
			return i;
		}
	}
	return count;
}

static void check_health(struct rte_timer *timer, void *dev)
{
	(void)timer;
	if (hung)
		rte_eth_dev_callback_process(dev, RTE_ETH_EVENT_INTR_RESET, NULL);
}

int rte_eth_dev_start(uint16_t port)
{
	int err = REAL(rte_eth_dev_start)(port);
	char name[RTE_ETH_NAME_MAX_LEN];
	if (err != 0 || acting != STANDIN_ENA || (err = rte_eth_dev_get_name_by_port(port, name)) != 0)
		return err;
	rte_eth_fp_ops[port].tx_pkt_prepare = refuse_ipv6;
	rte_timer_subsystem_init();
	rte_timer_init(&watchdog);
	return rte_timer_reset(&watchdog, rte_get_timer_hz() / 10, PERIODICAL, rte_lcore_id(), check_health, rte_eth_dev_allocated(name));
}

int rte_eth_dev_stop(uint16_t port)
{
	if (acting == STANDIN_ENA)
		rte_timer_stop_sync(&watchdog);
	return REAL(rte_eth_dev_stop)(port);
}
