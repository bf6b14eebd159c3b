package links

import (
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/tap"
	"github.com/duet/duet/nic/xdp"
)

// These work on a claim, which [driver.Sharer] describes, while its link is resumed or closed.

// KeepOnly gives the host back the ports that the link took from it, but for these flows.
func (n Name) KeepOnly(claim driver.Handover, flows []driver.Flow) error {
	if n.Kind != "xdp" {
		return nil
	}
	return xdp.KeepOnly(claim, flows)
}

// ReturnFlow gives the host a flow that was kept.
func (n Name) ReturnFlow(claim driver.Handover, flow driver.Flow) {
	if n.Kind == "xdp" {
		xdp.ReturnFlow(claim, flow)
	}
}

// Abandon leaves the device as closing the link would have. The caller then closes the descriptors.
func (n Name) Abandon(claim driver.Handover) {
	switch n.Kind {
	case "tap":
		tap.Abandon(claim)
	case "xdp":
		xdp.Abandon(claim)
	}
}
