package xdp

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A socket is an AF_XDP socket with its rings and frame memory, none of it
// mapped: two descriptors and a layout are all that [mapQueue] needs.
type socket struct {
	fd     int
	memory int // a memfd
	layout layout
}

// createSocket uses less memory than want if no more can be locked.
func createSocket(want layout) (socket, error) {
	s := socket{layout: want}
	var err error
	s.fd, err = unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return socket{}, fmt.Errorf("create an AF_XDP socket: %w", err)
	}
	s.memory, err = unix.MemfdCreate("duet-frames", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		_ = unix.Close(s.fd)
		return socket{}, os.NewSyscallError("memfd_create", err)
	}
	for err = s.registerMemory(); errors.Is(err, unix.ENOBUFS) && s.layout.shrink(); {
		err = s.registerMemory()
	}
	if errors.Is(err, unix.ENOBUFS) {
		err = fmt.Errorf("lock %d KiB of frames for a queue: %w; raise `ulimit -l` or grant CAP_IPC_LOCK", s.layout.size()>>10, unix.ENOBUFS)
	}
	if err == nil {
		err = s.sealMemory()
	}
	if err == nil {
		err = s.createRings()
	}
	if err != nil {
		s.close()
		return socket{}, err
	}
	return s, nil
}

func (s socket) registerMemory() error {
	if err := unix.Ftruncate(s.memory, int64(s.layout.fileSize())); err != nil {
		return os.NewSyscallError("ftruncate", err)
	}
	memory, err := mapShared(s.memory, 0, s.layout.size(), unix.MAP_POPULATE)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Munmap(memory) }() // the kernel pins the pages, not the mapping
	region := unix.XDPUmemReg{
		Addr: uint64(uintptr(unsafe.Pointer(&memory[0]))),
		Len:  uint64(len(memory)),
		Size: uint32(s.layout.chunkSize),
	}
	bytes := unsafe.String((*byte)(unsafe.Pointer(&region)), unsafe.Sizeof(region))
	return os.NewSyscallError("register frame memory", unix.SetsockoptString(s.fd, unix.SOL_XDP, unix.XDP_UMEM_REG, bytes))
}

// sealMemory fixes the size, which tells a runner the layout and keeps every mapping whole.
func (s socket) sealMemory() error {
	_, err := unix.FcntlInt(uintptr(s.memory), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	return os.NewSyscallError("seal frame memory", err)
}

func (s socket) createRings() error {
	for ring, slots := range map[int]int{
		unix.XDP_UMEM_FILL_RING:       s.layout.receiveChunks,
		unix.XDP_RX_RING:              s.layout.rxSlots(),
		unix.XDP_TX_RING:              s.layout.transmitChunks(),
		unix.XDP_UMEM_COMPLETION_RING: s.layout.transmitChunks(),
	} {
		if err := unix.SetsockoptInt(s.fd, unix.SOL_XDP, ring, slots); err != nil {
			return os.NewSyscallError("create a ring", err)
		}
	}
	return nil
}

// bind joins the socket to one of the device's queues. Asked for neither mode,
// the kernel tries zero-copy and falls back to copying.
func (s socket) bind(k kernel, dev device, queue int, copyMode bool) (zeroCopy bool, err error) {
	address := &unix.SockaddrXDP{Flags: unix.XDP_USE_NEED_WAKEUP, Ifindex: uint32(dev.index), QueueID: uint32(queue)}
	if copyMode {
		address.Flags |= unix.XDP_COPY
	}
	if s.layout.multiBuffer {
		address.Flags |= unix.XDP_USE_SG
	}
	switch err := whileBusy(true, func() error { return k.bind(s, address) }); {
	case errors.Is(err, unix.EBUSY):
		return false, fmt.Errorf("%w: another AF_XDP socket holds queue %d; stop its owner", err, queue)
	case errors.Is(err, unix.EINVAL) && s.layout.multiBuffer:
		return false, fmt.Errorf("bind to queue %d: %w; long frames need Linux 6.6, or else hook=tc", queue, err)
	case err != nil:
		return false, fmt.Errorf("bind to queue %d: %w", queue, err)
	}
	return s.isZeroCopy()
}

func (s socket) isZeroCopy() (bool, error) {
	options, err := unix.GetsockoptInt(s.fd, unix.SOL_XDP, unix.XDP_OPTIONS)
	return options&unix.XDP_OPTIONS_ZEROCOPY != 0, os.NewSyscallError("read the socket's mode", err)
}

// kick asks the kernel to send what is published. It never waits for the device.
func (s socket) kick() unix.Errno {
	_, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd), 0, 0, unix.MSG_DONTWAIT, 0, 0)
	return errno
}

// isUnbound reports whether the socket's interface has been removed.
func (s socket) isUnbound() bool { return s.kick() == unix.ENXIO }

func (s socket) close() {
	_ = unix.Close(s.fd)
	_ = unix.Close(s.memory)
}
