// The C side of the driver. It names no DPDK header, so that cgo sees the same
// types whichever version is installed. Functions that can fail return a
// negative errno: rte_errno is per thread, and is read before returning to Go.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
	DUET_RX_BURST = 64,     // frames fetched by one call
	DUET_TX_BATCH = 256,    // frames staged or waiting for the device
	DUET_SUPER_BATCH = 8,   // of those, frames too long for one mbuf
	DUET_SUPER_MBUFS = 8,   // the longest chain that such a frame becomes
	DUET_SUPER_LEN = 65553, // nic.MaxSuperFrame and a VLAN tag
	DUET_LOG_LEN = 1024,    // bytes of DPDK's log kept for an error message
	DUET_RSS_KEY = 255,     // the longest key that a device can state
	DUET_RSS_TABLE = 4096,  // the longest indirection table that is used
};

// eal.c

// duet_eal_start starts the environment layer on a new thread.
int duet_eal_start(int argc, char **argv, bool keep_log);
// duet_eal_dry_run reports whether it starts in a child process, whose
// standard error is log_fd.
bool duet_eal_dry_run(int argc, char **argv, int log_fd);
// duet_eal_is_physical reports whether devices are given physical addresses.
bool duet_eal_is_physical(void);
// duet_eal_run_timers has that thread run the rte_timers that are due, and does not wait for it.
void duet_eal_run_timers(void);
// duet_log_take moves the kept log to out and returns its length.
size_t duet_log_take(char out[DUET_LOG_LEN]);

// port.c

struct duet_abilities {
	const char *driver;
	uint8_t mac[6];
	uint16_t mtu, max_mtu, max_queues;
	bool rss, checksum, segmentation;
};

struct duet_port_config {
	uint16_t queues, mtu, vlan;
	bool rss, checksum, segmentation, interrupts, promiscuous, vlan_filter;
	uint16_t rx_ring, tx_ring; // wishes, which duet_port_configure adjusts
};

// The flags say which kinds of packet the device hashes.
struct duet_rss {
	uint8_t key[DUET_RSS_KEY], key_len;
	uint16_t table[DUET_RSS_TABLE], table_len;
	bool ipv4, tcp4, ipv6, tcp6;
};

struct duet_drops {
	uint64_t missed, no_mbuf, rx_errors, tx_errors;
};

int duet_port_attach(const char *bus, const char *name, const char *args);
int duet_port_abilities(uint16_t port, struct duet_abilities *out);
int duet_port_configure(uint16_t port, struct duet_port_config *config);
int duet_port_start(uint16_t port, const struct duet_port_config *config);
// duet_port_spread fills the indirection table evenly, and reads the settings back.
int duet_port_spread(uint16_t port, uint16_t queues, struct duet_rss *out);
// duet_port_list_groups replaces the multicast list, if the device has one.
void duet_port_list_groups(uint16_t port, void *macs, uint32_t count);
void duet_port_take_all_groups(uint16_t port, bool on);
// duet_port_drops leaves out alone if the driver does not count.
void duet_port_drops(uint16_t port, struct duet_drops *out);
int duet_port_interrupt_fd(uint16_t port, uint16_t queue);
// duet_port_mac leaves mac alone if the driver cannot say.
void duet_port_mac(uint16_t port, uint8_t mac[6]);
bool duet_port_has_carrier(uint16_t port);
// duet_port_is_lost reports whether the device was reset or removed.
bool duet_port_is_lost(uint16_t port);
// duet_port_register returns one 32-bit word of the driver's dump of its registers, or zero.
uint32_t duet_port_register(uint16_t port, unsigned index);
int duet_port_leave_vlan(uint16_t port, uint16_t vlan);
int duet_port_close(uint16_t port);
int duet_port_close_on_interrupt_thread(uint16_t port);
int duet_port_detach(const char *bus, const char *name);

// queue.c

struct duet_received {
	uint8_t *data;
	uint16_t len; // zero if the frame spans mbufs
	bool checksum_good;
};

// The last four fields are those of nic.Offload.
struct duet_staged {
	uint32_t len;
	uint16_t checksum_start, checksum_offset, segment_size, payload_start;
};

// Go reads and writes the upper half between calls, to need none per frame.
struct duet_queue {
	uint64_t unsent; // frames dropped; atomic
	uint16_t received_count, staged_count, spare_count, backlog_count;
	struct duet_received received[DUET_RX_BURST];
	struct duet_staged staged[DUET_TX_BATCH];
	// Staged frame i owns spare[spare_count-1-i]. One longer than tx_room is
	// built in the next unused row of supers instead.
	uint8_t *spare_data[DUET_TX_BATCH];
	uint8_t supers[DUET_SUPER_BATCH][DUET_SUPER_LEN];

	uint16_t port, index, tx_room;
	bool interrupt_on, ip_checksum, tagged;
	void *rx_pool, *tx_pool;
	void *held[DUET_RX_BURST], *spare[DUET_TX_BATCH], *backlog[DUET_TX_BATCH];
};

// duet_queue_create makes q's mbuf pools. q starts as zeros.
int duet_queue_create(struct duet_queue *q, uint16_t port, uint16_t index,
		      const struct duet_port_config *config, uint16_t rx_room, uint16_t tx_room);
// duet_queue_setup gives q to a port that was just configured.
int duet_queue_setup(struct duet_queue *q, const struct duet_port_config *config);
// duet_queue_receive frees the last burst, switches the interrupt on or off,
// and fetches the next burst.
void duet_queue_receive(struct duet_queue *q, bool interrupt);
// duet_queue_transmit offers backlog and staged frames to the device and
// returns how many it took. The rest are the new backlog, or are dropped.
uint16_t duet_queue_transmit(struct duet_queue *q, bool drop_refused);
// duet_queue_destroy follows the port's close. It returns the number of mbufs
// that never came back.
unsigned duet_queue_destroy(struct duet_queue *q);
