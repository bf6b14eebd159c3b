//go:build linux

package e2e

import (
	"testing"

	"github.com/duet/duet/internal/testkit/testnet"
)

// onEachDirectRig runs test on every direct link, and on xdp: with the host's addresses.
func onEachDirectRig(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	onEachLink(t, func(t *testing.T, l link) {
		t.Parallel()
		test(t, newRig(t, l, testnet.VethOptions{}))
	})
	t.Run("host", func(t *testing.T) { test(t, newHostRig(t)) })
}

func TestEndingsOnDirectLinks(t *testing.T) {
	onEachDirectRig(t, func(t *testing.T, r *rig) { endingTest{rig: r}.run(t) })
}

func TestEndingsOnDirectLinksWithASuccessor(t *testing.T) {
	onEachDirectRig(t, func(t *testing.T, r *rig) { endingTest{rig: r, overlap: true}.run(t) })
}

func TestEndingsOnDirectLinksWithLoss(t *testing.T) {
	onEachDirectRig(t, func(t *testing.T, r *rig) { endingTest{rig: r, loss: true}.run(t) })
}
