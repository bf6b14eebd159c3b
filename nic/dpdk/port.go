//go:build dpdk && linux && cgo

package dpdk

/*
#include <stdlib.h>
#include "glue.h"
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
)

const (
	defaultRxRing = 1024
	defaultTxRing = 512

	// frameOverhead covers the Ethernet header, two VLAN tags and the FCS.
	frameOverhead = nic.HeaderLen + 8 + 4
	// Some devices take a buffer's size in whole KiB, and none under 2 KiB.
	roomUnit, minRoom = 1024, 2048
	// segmentationRoom fits the longest super-frame in the longest chain. It is
	// even, as some drivers sum a chain wrongly across a piece of odd length.
	segmentationRoom = (C.DUET_SUPER_LEN/C.DUET_SUPER_MBUFS + 2) &^ 1
)

// roomFor returns the size of a buffer for frames of the MTU.
func roomFor(mtu int) int { return max(minRoom, (mtu+frameOverhead+roomUnit-1)/roomUnit*roomUnit) }

// attached holds the names of the open devices, and is guarded by control.
var attached = map[string]bool{}

// A port is a started DPDK device with its queues' memory. Its creation and
// close need control.
type port struct {
	id      C.uint16_t
	device  *device
	profile *profile
	quirks  quirks
	driver  string
	info    nic.Info
	config  C.struct_duet_port_config
	rings   []*C.struct_duet_queue
}

func openPort(d *device, profile *profile) (*port, error) {
	takeLog()
	bus, name, args := C.CString(string(d.bus)), C.CString(d.name), C.CString(strings.Join(d.args, ","))
	defer freeStrings(bus, name, args)
	id := C.duet_port_attach(bus, name, args)
	if id < 0 {
		cure := "check the name and arguments against DPDK's guide to the driver, and that the driver is installed"
		err := dpdkError(id)
		if d.bus == pciBus {
			cure = pciCure(err)
		}
		return nil, fmt.Errorf("DPDK cannot attach the device: %w; %s", err, cure)
	}
	attached[d.name] = true
	p := &port{id: C.uint16_t(id), device: d, profile: profile}
	err := p.plan()
	if err == nil {
		err = p.start()
	}
	if err == nil && p.quirks.started != nil {
		err = p.quirks.started(p)
	}
	if err == nil && profile.started != nil {
		err = profile.started(p)
	}
	if err != nil {
		_ = p.close()
		return nil, err
	}
	return p, nil
}

// plan decides info and config from the profile and what the device states.
func (p *port) plan() error {
	var can C.struct_duet_abilities
	if code := C.duet_port_abilities(p.id, &can); code < 0 {
		return fmt.Errorf("query the device: %w; %s", dpdkError(code), seeLog)
	}
	p.driver = C.GoString(can.driver)
	p.quirks = driverQuirks[p.driver]
	maxMTU := min(int(can.max_mtu), cmp.Or(p.quirks.maxMTU, nic.MaxMTU))
	if p.device.mtu > maxMTU {
		return fmt.Errorf("mtu=%d is too much for the device; give at most %d", p.device.mtu, maxMTU)
	}
	// A port starts with an MTU of 1500 even if it cannot carry that, as on Google's networks.
	portMTU := cmp.Or(p.device.mtu, min(int(can.mtu), maxMTU))
	p.info = nic.Info{
		MAC:          cmp.Or(p.profile.mac, *(*nic.MAC)(unsafe.Pointer(&can.mac))),
		MTU:          cmp.Or(p.profile.mtu, portMTU),
		Checksum:     bool(can.checksum) && !p.profile.noOffloads,
		Segmentation: bool(can.segmentation) && !p.profile.noOffloads && !p.quirks.segmentsOnlyIPv4,
	}
	queues := min(p.profile.queues, int(can.max_queues))
	if !bool(can.rss) && !p.profile.spreadsFlows {
		queues = 1
	}
	p.config = C.struct_duet_port_config{
		queues:       C.uint16_t(queues),
		mtu:          C.uint16_t(portMTU),
		vlan:         C.uint16_t(p.profile.vlan),
		vlan_filter:  p.profile.vlan != 0 || C.bool(p.quirks.filtersVLANs),
		rss:          C.bool(queues > 1 && !p.profile.spreadsFlows),
		checksum:     C.bool(p.info.Checksum),
		segmentation: C.bool(p.info.Segmentation),
		interrupts:   p.profile.wake != wakeByTimer,
		promiscuous:  C.bool(p.profile.promiscuous),
		rx_ring:      C.uint16_t(cmp.Or(p.profile.rxRing, defaultRxRing)),
		tx_ring:      defaultTxRing,
	}
	return nil
}

// start falls back to polling, because the only way to learn whether a
// device has receive interrupts is to ask for them.
func (p *port) start() error {
	err := p.configureAndStart()
	if err != nil && p.profile.wake == wakeByInterrupt {
		p.config.interrupts = false
		err = p.configureAndStart()
	}
	return err
}

func (p *port) configureAndStart() error {
	takeLog()
	config := p.config // a copy, as C may not be shown p's pointers
	if code := C.duet_port_configure(p.id, &config); code < 0 {
		return fmt.Errorf("configure the device: %w; %s", dpdkError(code), seeLog)
	}
	for index := range int(config.queues) {
		if index == len(p.rings) {
			if err := p.addRing(&config); err != nil {
				return err
			}
		}
		if code := C.duet_queue_setup(p.rings[index], &config); code < 0 {
			return fmt.Errorf("set up queue %d: %w; ask for fewer queues, or %s", index, dpdkError(code), seeLog)
		}
	}
	if code := C.duet_port_start(p.id, &config); code < 0 {
		if p.device.is("net_memif") {
			return fmt.Errorf("connect to the memif server: %w; start it first, or give role=server", unix.ECONNREFUSED)
		}
		return fmt.Errorf("start the device: %w; %s", dpdkError(code), seeLog)
	}
	return nil
}

func (p *port) addRing(config *C.struct_duet_port_config) error {
	room := roomFor(p.info.MTU)
	rxRoom, txRoom := cmp.Or(p.profile.rxRoom, room), room
	if p.info.Segmentation {
		txRoom = max(room, segmentationRoom)
	}
	code := -C.int(unix.ENOMEM)
	if ring := (*C.struct_duet_queue)(C.calloc(1, C.sizeof_struct_duet_queue)); ring != nil {
		code = C.duet_queue_create(ring, p.id, C.uint16_t(len(p.rings)), config, C.uint16_t(rxRoom), C.uint16_t(txRoom))
		p.rings = append(p.rings, ring)
	}
	if code < 0 {
		return fmt.Errorf("allocate frame buffers: %w; ask for fewer queues, free more huge pages, or raise -m in %s",
			unix.Errno(-code), argsVariable)
	}
	return nil
}

// interruptFD returns the descriptor that signals a queue's frames, or a negative number.
func (p *port) interruptFD(queue int) int {
	if !p.config.interrupts {
		return -1
	}
	return int(C.duet_port_interrupt_fd(p.id, C.uint16_t(queue)))
}

func (p *port) hasCarrier() bool { return bool(C.duet_port_has_carrier(p.id)) }

// mac returns the address that the stack has on the port now.
func (p *port) mac() nic.MAC {
	mac := p.info.MAC
	if p.profile.mac == (nic.MAC{}) {
		C.duet_port_mac(p.id, (*C.uint8_t)(&mac[0]))
	}
	return mac
}

// isLost reports whether the device was reset or removed.
func (p *port) isLost() bool {
	return bool(C.duet_port_is_lost(p.id)) || p.profile.gone != nil && p.profile.gone(p)
}

func (p *port) close() error {
	takeLog()
	var errs []error
	var code C.int
	if p.profile.closeOnInterruptThread {
		code = C.duet_port_close_on_interrupt_thread(p.id)
	} else {
		code = C.duet_port_close(p.id)
	}
	if code < 0 {
		errs = append(errs, fmt.Errorf("stop the device: %w", dpdkError(code)))
	}
	bus, name := C.CString(string(p.device.bus)), C.CString(p.device.name)
	defer freeStrings(bus, name)
	if code := C.duet_port_detach(bus, name); code < 0 {
		errs = append(errs, fmt.Errorf("detach the device: %w", dpdkError(code)))
	}
	delete(attached, p.device.name)
	for index, ring := range p.rings {
		if missing := C.duet_queue_destroy(ring); missing != 0 {
			errs = append(errs, fmt.Errorf("the driver kept %d mbufs of queue %d", missing, index))
		}
		C.free(unsafe.Pointer(ring))
	}
	return errors.Join(errs...)
}

func freeStrings(texts ...*C.char) {
	for _, text := range texts {
		C.free(unsafe.Pointer(text))
	}
}
