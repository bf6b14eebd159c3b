package libos

import (
	"context"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/libos/internal/engine"
)

// joinPatience bounds New's wait for addresses.
const joinPatience = addressing.JoinTimeout

// startDirect starts a stack that has a link and addresses of its own, and waits until it has those addresses.
func (st *Stack) startDirect(ctx context.Context, s *settings) (err error) {
	if config := s.engineConfig(); s.device != nil {
		config.Open = once(s.device)
		st.engine, err = engine.Start(config)
	} else {
		config.Addressing.ProbeIPv4 = true
		st.engine, err = s.startOnLink(config, nil)
	}
	if err != nil {
		return err
	}
	if err = st.engine.AwaitAddrs(ctx, s.patience); err != nil {
		ended, cancel := context.WithCancel(ctx)
		cancel()
		_ = st.engine.Shutdown(ended) // it has no connection of its own to wait for
	}
	return err
}

func (s *settings) engineConfig() engine.Config {
	return engine.Config{
		Name: s.link.String(), Zone: s.link.zone(), Loops: s.queues, Budget: s.budget, Polling: s.polling,
		Addressing: addressing.Config{Asked: s.network, Identity: s.name, AddrSetting: "DUET_ADDR", VLANSetting: "DUET_VLAN"},
	}
}
