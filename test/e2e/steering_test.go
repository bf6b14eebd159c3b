//go:build linux

package e2e

import (
	"testing"

	"github.com/duet/duet/internal/testkit/testnet"
)

func TestMoreLoopsThanQueues(t *testing.T) {
	const flows = 16
	atOnceOn(t, []link{xdpLink, tapLink}, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{Queues: 1})
		if l.onTAP {
			r.makeTAP(t, 1500) // without multi_queue
		}
		r.env = append(r.env, "DUET_QUEUES=3", "GOMAXPROCS=2")
		r.start(t, "peer")
		ln := listenTCP(t, r.client.Namespace, testnet.ClientAddr.Addr())
		for range flows {
			r.openEcho(t)
			dialled := r.acceptFromDuet(t, ln)
			tell(t, dialled, "echo")
			requireEcho(t, dialled, 100)
		}
		for range 4 {
			upload(t, r.dialPeer(t), mib)
			download(t, r.dialPeer(t), mib)
		}
	})
}
