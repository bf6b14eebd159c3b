// Package metrics reports a stack's figures to Prometheus. It is a package of
// its own so that other programs do not link the client library.
//
// The names start with duet_, and docs/operating.md lists them.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/duet/duet/libos"
)

// NewCollector returns a collector that reads [libos.Stack.Stats] at each
// scrape. To register several, tell them apart with [prometheus.WrapRegistererWith].
func NewCollector(st *libos.Stack) prometheus.Collector {
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		gauge := func(desc *prometheus.Desc, value int) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value))
		}
		counter := func(desc *prometheus.Desc, value uint64, labels ...string) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
		}
		s := st.Stats()
		gauge(connections, s.Connections)
		gauge(timeWait, s.TimeWait)
		gauge(bufferBytes, s.BufferBytes)
		counter(receivedFrames, s.ReceivedFrames)
		counter(receivedBytes, s.ReceivedBytes)
		counter(sentFrames, s.SentFrames)
		counter(sentBytes, s.SentBytes)
		counter(retransmits, s.Retransmits)
		counter(timeouts, s.Timeouts)
		for reason, count := range s.Drops {
			counter(drops, count, reason)
		}
	})
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("duet_"+name, help, labels, nil)
}

var (
	connections    = describe("tcp_connections", "TCP connections in every state.")
	timeWait       = describe("tcp_time_wait_connections", "TCP connections in TIME-WAIT.")
	bufferBytes    = describe("tcp_buffer_bytes", "Memory that send and receive queues hold.")
	receivedFrames = describe("received_frames_total", "Frames taken from the link.")
	receivedBytes  = describe("received_bytes_total", "Bytes taken from the link, with Ethernet headers.")
	sentFrames     = describe("sent_frames_total", "Frames given to the link.")
	sentBytes      = describe("sent_bytes_total", "Bytes given to the link, with Ethernet headers.")
	retransmits    = describe("tcp_retransmits_total", "TCP segments sent again.")
	timeouts       = describe("tcp_timeouts_total", "Losses that only the retransmission timer noticed.")
	drops          = describe("dropped_frames_total", "Frames that the stack or its device dropped.", "reason")
)
