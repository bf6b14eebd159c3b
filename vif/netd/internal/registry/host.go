package registry

import (
	"errors"
	"syscall"

	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/vif/internal/control"
)

func rangeOf(port control.Port) driver.PortRange {
	return driver.PortRange{UDP: port.Proto == wire.ProtoUDP, First: port.Number, Count: 1}
}

func rangesOf(block uint16) []driver.PortRange {
	return []driver.PortRange{{First: block, Count: control.BlockSize}, {UDP: true, First: block, Count: control.BlockSize}}
}

// takeFromHost reserves port ranges in the host's kernel, if netd shares the host's addresses. It reserves all of them
// or none.
func (r *Registry) takeFromHost(ranges ...driver.PortRange) *control.Error {
	if r.config.Host == nil {
		return nil
	}
	for i, ports := range ranges {
		err := r.config.Host.TakePorts(ports)
		if err == nil {
			continue
		}
		r.returnToHost(ranges[:i]...)
		if errors.Is(err, syscall.EADDRINUSE) {
			return control.Refuse(syscall.EADDRINUSE, "the host's kernel has given port %d to another program; see `ss -tuanp`", ports.First)
		}
		return control.Refuse(syscall.EADDRNOTAVAIL, "netd cannot take port %d from the host: %v", ports.First, err)
	}
	return nil
}

func (r *Registry) returnToHost(ranges ...driver.PortRange) {
	if r.config.Host != nil {
		for _, ports := range ranges {
			_ = r.config.Host.ReturnPorts(ports) // This fails only if the link has failed.
		}
	}
}
