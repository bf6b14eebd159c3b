//go:build dpdk && linux

// These functions run on whichever thread has the goroutine. Such a thread is
// no lcore and has no mempool cache, so each queue has pools of its own, which
// no other thread contends for.

#include "glue.h"

#include <stdio.h>
#include <string.h>

#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_ip.h>
#include <rte_mbuf.h>
#include <rte_mbuf_pool_ops.h>
#include <rte_tcp.h>
#include <rte_udp.h>

static struct rte_mbuf **mbufs(void **array)
{
	return (struct rte_mbuf **)array;
}

static struct rte_mempool *create_pool(const struct duet_queue *q, const char *use, unsigned count, uint16_t room)
{
	char name[RTE_MEMPOOL_NAMESIZE];
	snprintf(name, sizeof(name), "duet_%s_%u_%u", use, q->port, q->index);
	uint16_t size = RTE_PKTMBUF_HEADROOM + room;
	// A stack hands out the mbuf that is warmest in the CPU's cache, as the
	// missing mempool cache would. A platform with its own allocator keeps it.
	const char *kinds[] = {"stack", rte_mbuf_best_mempool_ops()};
	int sockets[] = {rte_eth_dev_socket_id(q->port), SOCKET_ID_ANY};
	struct rte_mempool *pool = NULL;
	for (int s = 0; s < 2 && pool == NULL; s++)
		for (int k = strcmp(kinds[1], RTE_MBUF_DEFAULT_MEMPOOL_OPS) != 0; k < 2 && pool == NULL; k++)
			pool = rte_pktmbuf_pool_create_by_ops(name, count, 0, 0, size, sockets[s], kinds[k]);
	return pool;
}

static void refill_spares(struct duet_queue *q)
{
	unsigned missing = DUET_TX_BATCH - q->spare_count;
	if (missing == 0 || rte_pktmbuf_alloc_bulk(q->tx_pool, mbufs(q->spare) + q->spare_count, missing) != 0)
		return;
	for (; q->spare_count < DUET_TX_BATCH; q->spare_count++)
		q->spare_data[q->spare_count] = rte_pktmbuf_mtod(mbufs(q->spare)[q->spare_count], uint8_t *);
}

int duet_queue_create(struct duet_queue *q, uint16_t port, uint16_t index,
		      const struct duet_port_config *config, uint16_t rx_room, uint16_t tx_room)
{
	q->port = port;
	q->index = index;
	q->tx_room = tx_room;
	q->tagged = config->vlan != 0;
	// Drivers refill their ring ahead of handing frames over, and keep sent
	// mbufs until it wraps. The pools cover the worst case of both.
	unsigned rx_count = config->rx_ring + 3 * DUET_RX_BURST;
	unsigned tx_count = config->tx_ring + 2 * DUET_TX_BATCH + DUET_SUPER_BATCH * DUET_SUPER_MBUFS;
	if ((q->rx_pool = create_pool(q, "rx", rx_count, rx_room)) == NULL ||
	    (q->tx_pool = create_pool(q, "tx", tx_count, tx_room)) == NULL)
		return rte_errno > 0 ? -rte_errno : -ENOMEM;
	refill_spares(q);
	return 0;
}

int duet_queue_setup(struct duet_queue *q, const struct duet_port_config *config)
{
	struct rte_eth_dev_info info;
	int err = rte_eth_dev_info_get(q->port, &info);
	if (err != 0)
		return err;
	q->ip_checksum = (info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM) != 0;
	unsigned socket = rte_eth_dev_socket_id(q->port);
	if (socket != (unsigned)((struct rte_mempool *)q->rx_pool)->socket_id)
		socket = SOCKET_ID_ANY;
	// Transmit first, or later versions of net_tap skip a part of its set-up.
	if ((err = rte_eth_tx_queue_setup(q->port, q->index, config->tx_ring, socket, NULL)) != 0)
		return err;
	return rte_eth_rx_queue_setup(q->port, q->index, config->rx_ring, socket, NULL, q->rx_pool);
}

// restore_tag undoes the work of a NIC that strips the tags of a virtual function unasked, as igb does.
static void restore_tag(struct rte_mbuf *m)
{
	if ((m->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0 &&
	    rte_pktmbuf_mtod(m, struct rte_ether_hdr *)->ether_type != RTE_BE16(RTE_ETHER_TYPE_VLAN))
		rte_vlan_insert(&m); // If it fails, the frame is counted as another network's.
}

void duet_queue_receive(struct duet_queue *q, bool interrupt)
{
	rte_pktmbuf_free_bulk(mbufs(q->held), q->received_count);
	q->received_count = 0;
	if (duet_port_is_lost(q->port))
		return;
	// Devices mask an interrupt as it fires, so it is switched on again every time.
	if (interrupt)
		rte_eth_dev_rx_intr_enable(q->port, q->index);
	else if (q->interrupt_on)
		rte_eth_dev_rx_intr_disable(q->port, q->index);
	q->interrupt_on = interrupt;
	if (interrupt)
		rte_mb(); // a frame is either in this burst or raises the interrupt

	// Always ask for a whole burst, because vector drivers return nothing for a short one.
	q->received_count = rte_eth_rx_burst(q->port, q->index, mbufs(q->held), DUET_RX_BURST);
	for (unsigned i = 0; i < q->received_count; i++) {
		struct rte_mbuf *m = q->held[i];
		if (q->tagged)
			restore_tag(m);
		uint64_t checksum = m->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK;
		q->received[i] = (struct duet_received){
			.data = rte_pktmbuf_mtod(m, uint8_t *),
			.len = m->nb_segs == 1 ? m->data_len : 0,
			// NONE is virtio's word for a sender that left it to offload.
			.checksum_good = checksum == RTE_MBUF_F_RX_L4_CKSUM_GOOD || checksum == RTE_MBUF_F_RX_L4_CKSUM_NONE,
		};
	}
}

// fill_chain copies a super-frame into head and further mbufs. No mbuf can
// hold the longest one, and some devices take at most 16 KiB a descriptor.
static bool fill_chain(struct duet_queue *q, struct rte_mbuf *head, const uint8_t *data, uint32_t len)
{
	for (struct rte_mbuf *m = head;; m = m->next) {
		m->data_len = RTE_MIN(len, (uint32_t)q->tx_room);
		memcpy(rte_pktmbuf_mtod(m, void *), data, m->data_len);
		data += m->data_len;
		len -= m->data_len;
		if (len == 0)
			return true;
		if ((m->next = rte_pktmbuf_alloc(q->tx_pool)) == NULL)
			return false;
		head->nb_segs++;
	}
}

// request_offload restates a nic.Offload in DPDK's terms.
static void request_offload(const struct duet_queue *q, struct rte_mbuf *m, const struct duet_staged *s)
{
	uint8_t *frame = rte_pktmbuf_mtod(m, uint8_t *);
	bool tagged = ((struct rte_ether_hdr *)frame)->ether_type == RTE_BE16(RTE_ETHER_TYPE_VLAN);
	m->l2_len = RTE_ETHER_HDR_LEN + (tagged ? sizeof(struct rte_vlan_hdr) : 0);
	m->l3_len = s->checksum_start - m->l2_len;
	void *ip = frame + m->l2_len;
	bool v4 = frame[m->l2_len] >> 4 == 4;
	m->ol_flags |= v4 ? RTE_MBUF_F_TX_IPV4 : RTE_MBUF_F_TX_IPV6;
	if (s->checksum_offset == offsetof(struct rte_udp_hdr, dgram_cksum)) {
		m->ol_flags |= RTE_MBUF_F_TX_UDP_CKSUM;
		m->l4_len = sizeof(struct rte_udp_hdr);
		return;
	}
	struct rte_tcp_hdr *tcp = (struct rte_tcp_hdr *)(frame + s->checksum_start);
	m->ol_flags |= RTE_MBUF_F_TX_TCP_CKSUM;
	m->l4_len = 4 * (tcp->data_off >> 4);
	if (s->segment_size == 0 || s->len <= (uint32_t)s->payload_start + s->segment_size)
		return;

	m->ol_flags |= RTE_MBUF_F_TX_TCP_SEG;
	m->tso_segsz = s->segment_size;
	// Unlike ours, DPDK's pseudo-header sum leaves the length out.
	tcp->cksum = v4 ? rte_ipv4_phdr_cksum(ip, m->ol_flags) : rte_ipv6_phdr_cksum(ip, m->ol_flags);
	if (v4 && q->ip_checksum) {
		m->ol_flags |= RTE_MBUF_F_TX_IP_CKSUM;
		((struct rte_ipv4_hdr *)ip)->hdr_checksum = 0;
	}
}

// finish_checksum does the device's work for a frame in one mbuf whose checksum field holds pseudo_sum.
static void finish_checksum(struct rte_mbuf *m, const struct duet_staged *s, uint16_t pseudo_sum)
{
	uint8_t *segment = rte_pktmbuf_mtod_offset(m, uint8_t *, s->checksum_start);
	memcpy(segment + s->checksum_offset, &pseudo_sum, sizeof(pseudo_sum));
	uint16_t sum = ~rte_raw_cksum(segment, s->len - s->checksum_start);
	if (sum == 0 && s->checksum_offset == offsetof(struct rte_udp_hdr, dgram_cksum))
		sum = 0xffff; // RFC 768
	memcpy(segment + s->checksum_offset, &sum, sizeof(sum));
	m->ol_flags = 0;
}

// offload reports whether the frame can be sent. DPDK has one flag for the checksums of both families, and
// ENA sets it if the device can do either. So a driver may refuse a frame, which is then summed here.
static bool offload(const struct duet_queue *q, struct rte_mbuf *m, const struct duet_staged *s)
{
	uint16_t pseudo_sum;
	if ((uint32_t)s->checksum_start + s->checksum_offset + sizeof(pseudo_sum) > m->data_len)
		return false;
	memcpy(&pseudo_sum, rte_pktmbuf_mtod_offset(m, uint8_t *, s->checksum_start + s->checksum_offset), sizeof(pseudo_sum));
	request_offload(q, m, s);
	// This must happen only once, because some drivers rewrite the checksum field here.
	if (rte_eth_tx_prepare(q->port, q->index, &m, 1) == 1)
		return true;
	if (m->nb_segs > 1 || (m->ol_flags & RTE_MBUF_F_TX_TCP_SEG) != 0)
		return false;
	finish_checksum(m, s, pseudo_sum);
	return true;
}

static void drop(struct duet_queue *q, struct rte_mbuf **frames, unsigned count)
{
	rte_pktmbuf_free_bulk(frames, count);
	__atomic_fetch_add(&q->unsent, count, __ATOMIC_RELAXED);
}

static void move_staged_to_backlog(struct duet_queue *q)
{
	unsigned supers = 0;
	for (unsigned i = 0; i < q->staged_count; i++) {
		const struct duet_staged *s = &q->staged[i];
		struct rte_mbuf *m = q->spare[--q->spare_count];
		bool ok = true;
		m->pkt_len = s->len;
		if (s->len <= q->tx_room)
			m->data_len = s->len;
		else
			ok = fill_chain(q, m, q->supers[supers++], s->len);
		if (ok && s->checksum_start != 0)
			ok = offload(q, m, s);
		if (ok)
			q->backlog[q->backlog_count++] = m;
		else
			drop(q, &m, 1);
	}
	q->staged_count = 0;
}

uint16_t duet_queue_transmit(struct duet_queue *q, bool drop_refused)
{
	move_staged_to_backlog(q);
	struct rte_mbuf **backlog = mbufs(q->backlog);
	uint16_t taken = 0;
	while (taken < q->backlog_count && !duet_port_is_lost(q->port)) {
		// Some versions of net_memif crash on a burst of more than 255.
		uint16_t offered = RTE_MIN(q->backlog_count - taken, DUET_TX_BATCH / 2);
		uint16_t n = rte_eth_tx_burst(q->port, q->index, backlog + taken, offered);
		taken += n;
		if (n < offered)
			break;
	}
	q->backlog_count -= taken;
	memmove(backlog, backlog + taken, q->backlog_count * sizeof(*backlog));
	if (drop_refused && q->backlog_count > 0) {
		drop(q, backlog, q->backlog_count);
		q->backlog_count = 0;
	}
	refill_spares(q);
	return taken;
}

static unsigned destroy_pool(struct rte_mempool *pool)
{
	unsigned missing = pool == NULL ? 0 : rte_mempool_in_use_count(pool);
	rte_mempool_free(pool);
	return missing;
}

unsigned duet_queue_destroy(struct duet_queue *q)
{
	rte_pktmbuf_free_bulk(mbufs(q->held), q->received_count);
	rte_pktmbuf_free_bulk(mbufs(q->spare), q->spare_count);
	rte_pktmbuf_free_bulk(mbufs(q->backlog), q->backlog_count);
	return destroy_pool(q->rx_pool) + destroy_pool(q->tx_pool);
}
