//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const clusterSize = 3

// Each member adds its index to these ports.
const (
	natsPort, natsRoutePort, natsMonitorPort = 4222, 6222, 8222
	etcdPort, etcdPeerPort                   = 2379, 2479
)

// startNATS gives every member the same routes, as is usual, so each must recognise its own.
func startNATS(t *testing.T, s site, i int) *process {
	t.Helper()
	var routes []string
	for j, h := range s.hosts {
		routes = append(routes, "nats://"+h.at(natsRoutePort+j))
	}
	return s.hosts[i].start(t, t.TempDir(), "Listening for route connections", "nats-server",
		"--port", fmt.Sprint(natsPort+i), "--http_port", fmt.Sprint(natsMonitorPort+i), "--cluster_name", "test",
		"--cluster", fmt.Sprint("nats://0.0.0.0:", natsRoutePort+i), "--routes", strings.Join(routes, ","))
}

// awaitNATSCluster waits until each member has routes to all others, and advertises its own address to clients.
func awaitNATSCluster(t *testing.T, s site) {
	t.Helper()
	for i, h := range s.hosts {
		for deadline := time.Now().Add(patience); ; time.Sleep(10 * pollStep) {
			var state struct {
				Remotes int      `json:"remotes"`
				URLs    []string `json:"connect_urls"`
			}
			require.NoError(t, json.Unmarshal([]byte(curl(t, s.client.ns, "http://"+h.at(natsMonitorPort+i)+"/varz")), &state))
			if state.Remotes == clusterSize-1 {
				assert.Contains(t, state.URLs, h.at(natsPort+i))
				break
			}
			require.True(t, time.Now().Before(deadline), "member %d has routes to %d others", i, state.Remotes)
		}
	}
}

func TestUnmodifiedNATSCluster(t *testing.T) {
	needLargePrograms(t)
	onEachSite(t, clusterSize, func(t *testing.T, s site) {
		var members []*process
		for i := range s.hosts {
			members = append(members, startNATS(t, s, i))
		}
		requestAcrossEachRoute := func() {
			awaitNATSCluster(t, s)
			for i, h := range s.hosts {
				j := (i + 1) % clusterSize
				// Each request and each reply enters the member once, and leaves it once.
				carried := 2 * largeMessage * s.client.runLoad(t, t.TempDir(), "natsload", "--server", h.at(natsPort+i), "--responder", s.hosts[j].at(natsPort+j), largeMessages)
				if h.mode == "shared" {
					carried /= 2 // A route within one netd may use shared memory, which is not on the link.
				}
				h.requireCarried(t, members[i], carried, carried)
			}
		}
		requestAcrossEachRoute()

		members[0].stopWith(t, syscall.SIGINT)
		members[0] = startNATS(t, s, 0)
		requestAcrossEachRoute()
	})
}

func startEtcd(t *testing.T, s site, i int) *process {
	t.Helper()
	var peers []string
	for j, h := range s.hosts {
		peers = append(peers, fmt.Sprintf("member%d=http://%s", j, h.at(etcdPeerPort+j)))
	}
	h := s.hosts[i]
	// The long election timeout keeps a busy machine from deposing the leader.
	return spawn(t, h.ns, h.command(t.TempDir(), "etcd", fmt.Sprint("--name=member", i), "--unsafe-no-fsync", "--election-timeout=3000",
		fmt.Sprint("--listen-client-urls=http://0.0.0.0:", etcdPort+i), "--advertise-client-urls=http://"+h.at(etcdPort+i),
		"--listen-peer-urls=http://"+h.at(etcdPeerPort+i), "--initial-advertise-peer-urls=http://"+h.at(etcdPeerPort+i),
		"--initial-cluster="+strings.Join(peers, ",")))
}

func TestUnmodifiedEtcdCluster(t *testing.T) {
	needLargePrograms(t)
	onEachSite(t, clusterSize, func(t *testing.T, s site) {
		var members []*process
		for i := range s.hosts {
			members = append(members, startEtcd(t, s, i))
		}
		for _, member := range members {
			member.awaitLog(t, "serving client traffic")
		}
		for i, h := range s.hosts {
			j := (i + 1) % clusterSize
			reads := s.client.runLoad(t, t.TempDir(), "etcdload", "--server", h.at(etcdPort+i), "--writer", s.hosts[j].at(etcdPort+j), largeMessages)
			h.requireCarried(t, members[i], largeMessage, reads*largeMessage)
		}

		// etcd serves JSON by dialling its own wildcard address.
		const key, value = `"key":"a2V5"`, `"value":"dmFsdWU="`
		curl(t, s.client.ns, "http://"+s.hosts[0].at(etcdPort)+"/v3/kv/put", "--data", "{"+key+","+value+"}")
		assert.Contains(t, curl(t, s.client.ns, "http://"+s.hosts[1].at(etcdPort+1)+"/v3/kv/range", "--data", "{"+key+"}"), value)
	})
}
