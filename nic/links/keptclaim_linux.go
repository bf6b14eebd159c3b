package links

import (
	"io"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/handover"
)

// A KeptClaim keeps a device as it is between the closing of a link and the opening of the next, as after
// [driver.ErrReconfigured]. The host would otherwise reset the connections on its own addresses meanwhile.
// The zero value has no claim. One goroutine at a time may call it.
type KeptClaim struct{ claim driver.Handover }

// Keep takes the claim of a link or a holder that is about to be closed, if it has one to give.
func (k *KeptClaim) Keep(link io.Closer) {
	claimer, ok := link.(driver.Claimer)
	if !ok {
		return
	}
	claim, err := claimer.Claim()
	if err == nil {
		claim.Descriptors, err = handover.DuplicateAll(claim.Descriptors)
	}
	if err == nil { // Otherwise the next link starts afresh.
		k.Drop()
		k.claim = claim
		claimer.KeepClaimed()
	}
}

// Apply returns the options with which the next link takes the last one's place.
func (k *KeptClaim) Apply(o driver.Options) driver.Options {
	if len(k.claim.Descriptors) > 0 {
		o.Claim = k.claim
	}
	return o
}

// Drop forgets the claim, once the next link is open.
func (k *KeptClaim) Drop() {
	unixmsg.CloseAll(k.claim.Descriptors)
	k.claim = driver.Handover{}
}

// Abandon gives the device of the named link back, if no link has taken the claim over.
func (k *KeptClaim) Abandon(n Name) {
	if len(k.claim.Descriptors) > 0 {
		n.Abandon(k.claim)
	}
	k.Drop()
}
