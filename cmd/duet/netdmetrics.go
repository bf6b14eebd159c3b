package main

import (
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/duet/duet/vif/netd/operator"
)

func netdMetric(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("duet_netd_"+name, help, labels, nil)
}

var (
	netdUp           = netdMetric("forwarder_up", "1 while a forwarder is running.")
	netdRestarts     = netdMetric("forwarder_restarts_total", "Forwarders started in place of one that died.")
	netdUpgrades     = netdMetric("forwarder_upgrades_total", "Forwarders replaced by duet upgrade.")
	netdFrames       = netdMetric("frames_total", "Frames received from the link, sent on it, or passed between local programs.", "path")
	netdDrops        = netdMetric("dropped_frames_total", "Frames that the server dropped.", "reason")
	netdProgramDrops = netdMetric("program_dropped_frames_total", "Frames from or for a program that the server dropped.", "name", "pid", "reason")
	netdPrograms     = netdMetric("programs", "Programs that are attached, and finishers of dead ones.", "mode")
	netdDirectLinks  = netdMetric("direct_links", "Direct links that the server can lease.", "state")
)

// A netdCollector reports only that the forwarder is down until it is told that the keeper is ready.
type netdCollector struct {
	status atomic.Pointer[func() operator.Status]
}

func (c *netdCollector) ready(status func() operator.Status) { c.status.Store(&status) }

func (c *netdCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{netdUp, netdRestarts, netdUpgrades, netdFrames, netdDrops, netdProgramDrops, netdPrograms, netdDirectLinks} {
		out <- desc
	}
}

func (c *netdCollector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	counter := func(desc *prometheus.Desc, value uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
	}
	status := c.status.Load()
	if status == nil {
		gauge(netdUp, 0)
		return
	}
	s := (*status)()
	gauge(netdUp, min(s.Netd.ForwarderPID, 1))
	counter(netdRestarts, s.Netd.Restarts)
	counter(netdUpgrades, s.Netd.Upgrades)
	for _, path := range []string{"received", "sent", "local"} {
		counter(netdFrames, s.Netd.Counters[path], path)
	}
	for name, count := range s.Netd.Counters {
		if reason, ok := strings.CutPrefix(name, netdDrop); ok {
			counter(netdDrops, count, reason)
		}
	}

	modes, drops := map[string]int{"shared": 0, "direct": 0, "absent": 0, "finishing": 0}, map[[3]string]uint64{}
	for _, app := range s.Apps {
		modes[app.Mode]++
		for name, count := range app.Drops { // a process may have several stacks of one name
			drops[[3]string{strings.ToValidUTF8(app.Name, "?"), strconv.Itoa(app.PID), strings.TrimPrefix(name, netdDrop)}] += count
		}
	}
	for mode, count := range modes {
		gauge(netdPrograms, count, mode)
	}
	for labels, count := range drops {
		counter(netdProgramDrops, count, labels[:]...)
	}
	var leased int
	for _, vf := range s.Netd.VFs {
		if vf.Holder != "" {
			leased++
		}
	}
	gauge(netdDirectLinks, leased, "leased")
	gauge(netdDirectLinks, len(s.Netd.VFs)-leased, "free")
}
