// Package shmlink joins the stacks of two processes with a ring link in shared
// memory. Their parent calls [Create] and passes on the files; each calls [Open].
package shmlink

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/libos"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring/ringlink"
)

// The two ends, at the same addresses as on the veth rig.
const (
	Server = ringlink.Left
	Client = ringlink.Right
)

const (
	ringBytes = 1 << 20
	mtu       = 1500
)

// The descriptors that exec.Cmd.ExtraFiles gives to [Files].
const (
	memoryFd = 3 + iota
	serverBellFd
	clientBellFd
)

// Files are the ExtraFiles of both processes.
type Files []*os.File

// Create makes the memory and the bells.
func Create() (Files, error) {
	var files Files
	add := func(fd int, err error) error {
		if err == nil {
			files = append(files, os.NewFile(uintptr(fd), "ring"))
		}
		return err
	}
	err := errors.Join(
		add(unix.MemfdCreate("ring", unix.MFD_CLOEXEC)),
		add(unix.Eventfd(0, unix.EFD_CLOEXEC)),
		add(unix.Eventfd(0, unix.EFD_CLOEXEC)),
	)
	if err == nil {
		err = files[0].Truncate(int64(ringlink.Size(ringBytes)))
	}
	if err != nil {
		_ = files.Close()
		return nil, fmt.Errorf("make the ring's files: %w", err)
	}
	return files, nil
}

// Close closes the parent's copies.
func (files Files) Close() (err error) {
	for _, f := range files {
		err = errors.Join(err, f.Close())
	}
	return err
}

// Open returns a stack on one end of the ring that this process inherited.
func Open(side ringlink.Side) (*libos.Stack, error) {
	config, err := libos.ConfigFromEnv() // for DUET_POLL
	if err != nil {
		return nil, err
	}
	addr, mine, theirs := testnet.DuetAddr, serverBellFd, clientBellFd
	if side == Client {
		addr, mine, theirs = testnet.ClientAddr, theirs, mine
	}
	mem, err := unix.Mmap(memoryFd, 0, ringlink.Size(ringBytes), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map the ring: %w; let bench start this program", err)
	}
	b, err := newBell(mine, theirs)
	if err != nil {
		return nil, err
	}
	queue, err := ringlink.NewQueue(mem, side, b)
	if err != nil {
		return nil, err
	}
	info := nic.Info{MAC: nic.MAC{0x02, 5: addr.Addr().As4()[3]}, MTU: mtu, Checksum: true, Segmentation: true}
	return libos.New(libos.Config{Device: ringlink.NewLink(info, queue), Addr: addr.String(), Poll: config.Poll})
}
