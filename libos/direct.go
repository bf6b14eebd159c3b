package libos

import (
	"cmp"
	"log/slog"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/internal/finisher/standby"
	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/nic"
)

// startOnLink starts an engine on a direct link. It takes over the streams that a dead
// program has left there, and has a finisher stand by for its own. Each link that it opens goes through prepare, if that is set.
func (s *settings) startOnLink(config engine.Config, prepare func(nic.Link) error) (*engine.Engine, error) {
	name, options := s.directLink()
	inheritance := name.Inherit(options)
	defer inheritance.Close()
	next := inheritance.Apply(options)
	config.Open = func() (nic.Link, error) {
		link, err := name.Open(next)
		next = options
		if err == nil && prepare != nil {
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
		config.Stopped = func() { _ = memory.Close() }
		config.Finisher.SetPredecessor(inheritance.Socket())
		defer config.Finisher.SetPredecessor(nil)
	} else {
		cmp.Or(config.Logger, slog.Default()).Warn("duet: no memory can be shared with a finisher, so data that is not yet acknowledged is lost when this program ends; call Shutdown before exiting", "error", err)
	}
	e, err := engine.Start(config)
	if err != nil {
		if config.Stopped != nil {
			config.Stopped()
		}
		return nil, err
	}
	inheritance.Commit()
	standby.WarnOfSupervisor(config.Logger)
	return e, nil
}
