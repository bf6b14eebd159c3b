package metrics_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/libos"
	"github.com/duet/duet/metrics"
)

func TestMain(m *testing.M) {
	_, remove := testenv.OwnDir()
	defer remove()
	m.Run()
}

func ExampleNewCollector() {
	st, err := libos.New(libos.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = st.Shutdown(context.Background()) }()

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(st))
	families, _ := registry.Gather()
	for _, family := range families {
		fmt.Println(family.GetName())
	}
	// Output:
	// duet_dropped_frames_total
	// duet_received_bytes_total
	// duet_received_frames_total
	// duet_sent_bytes_total
	// duet_sent_frames_total
	// duet_tcp_buffer_bytes
	// duet_tcp_connections
	// duet_tcp_retransmits_total
	// duet_tcp_time_wait_connections
	// duet_tcp_timeouts_total
}

func open(t *testing.T, link string) *libos.Stack {
	st, err := libos.New(libos.Config{Link: link})
	require.NoError(t, err)
	t.Cleanup(func() { _ = st.Shutdown(context.Background()) })
	return st
}

func TestSeveralStacksPassTheLinterEvenAfterShutdown(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	for _, link := range []string{"local", "kernel"} {
		st := open(t, link)
		require.NoError(t, prometheus.WrapRegistererWith(prometheus.Labels{"stack": link}, registry).Register(metrics.NewCollector(st)))
		require.NoError(t, st.Shutdown(t.Context()))
	}
	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestTheManualNamesEveryReason(t *testing.T) {
	manual, err := os.ReadFile("../docs/operating.md")
	require.NoError(t, err)
	drops := open(t, "local").Stats().Drops
	require.NotEmpty(t, drops)
	for reason := range drops {
		assert.Contains(t, string(manual), "`"+reason+"`")
	}
}
