package libos

import (
	"context"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/internal/finisher/launch"
	"github.com/duet/duet/internal/finisher/standby"
	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/links"
)

// openDirect starts a stack that has a link and addresses of its own, and waits until it has those addresses.
func openDirect(ctx context.Context, s *settings, kernel *kernelBackend) (_ backend, err error) {
	var e *engine.Engine
	if config := s.engineConfig(); s.device != nil {
		config.Open = openOnce(s.device)
		e, err = engine.Start(config)
	} else {
		config.Addressing.ProbeIPv4 = true
		e, err = s.startOnDirectLink(config, nil)
	}
	if err != nil {
		return nil, err
	}
	if err := e.AwaitAddrs(ctx, s.addrTimeout); err != nil {
		ended, cancel := context.WithCancel(ctx)
		cancel()
		_ = e.Shutdown(ended) // it has no connection of its own to wait for
		return nil, err
	}
	return newLinkBackend(e, kernel), nil
}

func (s *settings) engineConfig() engine.Config {
	return engine.Config{
		Name: s.link.String(), Zone: s.link.zone(), Logger: s.logger, Loops: s.queues, Budget: s.budget(), Polling: s.polling,
		Addressing: addressing.Config{Asked: s.network, Identity: s.name, AddrSetting: "DUET_ADDR", VLANSetting: "DUET_VLAN"},
	}
}

// startOnDirectLink starts an engine on a direct link. It takes over the connections that the
// last program there left unfinished, and starts a finisher for its own. If prepare is set,
// it is called with each link that the engine opens.
func (s *settings) startOnDirectLink(config engine.Config, prepare func(nic.Link) error) (*engine.Engine, error) {
	name, options := s.directLink()
	inheritance := name.Inherit(options)
	defer inheritance.Close()
	open := inheritance.Open
	var kept links.KeptClaim
	config.KeepClaim, config.Stopped = kept.Keep, func() { kept.Abandon(name) }
	config.Open = func() (nic.Link, error) {
		link, err := open(kept.Apply(options))
		open = name.Open
		if err != nil {
			return nil, err
		}
		kept.Drop()
		if prepare != nil {
			if err = prepare(link); err != nil {
				_ = link.Close()
			}
		}
		return link, err
	}
	if len(inheritance.Descriptors) > 0 {
		config.Inherited = func() [][]int { return [][]int{inheritance.Descriptors} }
		config.InheritedNetwork = netconf.Network{Addrs: inheritance.Addrs, Routes: inheritance.Routes}
	}
	memory, err := connmem.New()
	if err == nil {
		config.Memory, config.Finisher = memory, standby.New(name, options, memory.Descriptors(), config.Logger)
		memory.SetLogger(config.Logger)
		config.Stopped = func() {
			kept.Abandon(name)
			_ = memory.Close()
		}
		config.Finisher.SetPredecessor(inheritance.Socket())
		defer config.Finisher.SetPredecessor(nil)
	} else {
		s.log().Warn("duet: no memory can be shared with a finisher, so data that is not yet acknowledged is lost when this program ends; call Shutdown before exiting", "error", err)
	}
	e, err := engine.Start(config)
	if err != nil {
		config.Stopped()
		return nil, err
	}
	inheritance.Commit()
	launch.WarnOfSupervisor(config.Logger)
	return e, nil
}
