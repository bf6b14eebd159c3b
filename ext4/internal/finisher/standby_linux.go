package finisher

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4/internal/redo"
	"github.com/duet/duet/ext4/internal/volume"
	"github.com/duet/duet/internal/finisher/devices"
	"github.com/duet/duet/internal/finisher/launch"
	"github.com/duet/duet/nvme"
)

// A finisher that keeps dying, or cannot be started again, is tried at intervals that double between these.
const firstRestartDelay, maxRestartDelay = 10 * time.Millisecond, time.Minute

var errForeignDevice = errors.New("no other process can open the device, because it is not an *nvme.Device")

type child = launch.Child[order, report]

// A standby keeps a finisher process waiting for as long as the program has a volume open.
type standby struct {
	handover *devices.Handover
	survival *volume.Survival
	logFD    int
	shared   []byte

	dismiss   func()
	dismissed chan struct{}
	watching  sync.WaitGroup
}

// prepare gives survival a log, unless it is clear already that no finisher can run.
func prepare(device volume.Device, survival *volume.Survival) (*standby, error) {
	// Only the type itself will do: one that embeds it may change what WriteAt does.
	drive, isDrive := device.(*nvme.Device)
	if !isDrive {
		return nil, errForeignDevice
	}
	s := &standby{handover: devices.Of(drive), survival: survival, dismissed: make(chan struct{})}
	if err := cmp.Or(s.handover.Refusal, launch.CheckSupervisor()); err != nil {
		return nil, err
	}
	if err := s.makeLog(); err != nil {
		return nil, fmt.Errorf("make %d bytes of shared memory: %w", sharedSize, err)
	}
	if fencer := s.handover.Fencer; fencer != nil {
		fencer.WatchSession((*atomic.Uint64)(unsafe.Pointer(&s.shared[sessionOffset])).Store)
	}
	// Only the kernel is sure to keep a write that was not flushed. A drive is reset, and a target may restart.
	survival.LogsLargeWrites = s.handover.URL != ""
	s.dismiss = sync.OnceFunc(func() {
		close(s.dismissed)
		s.watching.Wait()
	})
	return s, nil
}

func (s *standby) makeLog() (err error) {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_FSIZE, &limit) == nil && limit.Cur < sharedSize {
		return fmt.Errorf("%w; raise the limit (ulimit -f)", unix.EFBIG)
	}
	s.logFD, err = unix.MemfdCreate("duet-redo", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	err = unix.Ftruncate(s.logFD, sharedSize)
	if err == nil { // a file that shrank under the mapping would be a SIGBUS
		_, err = unix.FcntlInt(uintptr(s.logFD), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err == nil {
		s.shared, err = unix.Mmap(s.logFD, 0, sharedSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		_ = unix.Close(s.logFD)
		return err
	}
	s.survival.Log = s.shared[:redo.DefaultSize]
	_ = unix.Madvise(s.shared, unix.MADV_DONTDUMP) // a core dump would fill every hole
	return nil
}

// start returns once a finisher stands by.
func (s *standby) start(v *volume.Volume) error {
	c, err := s.startChild()
	if err != nil {
		return err
	}
	s.watching.Go(func() { s.watch(v, c) })
	// A finisher that kept the device after the program had closed it would lock every other opener out.
	s.handover.BeforeClose(func() {
		s.survival.CommitsEachChange.Store(true)
		_ = v.SyncBeforeDeviceCloses() // a failure stays with the volume, for its Close
		s.dismiss()
		s.survival.CommitsEachChange.Store(true) // watch may have started another finisher meanwhile
	})
	return nil
}

func (s *standby) startChild() (*child, error) {
	return launch.Start(launch.Volume, s.handover.Name, order{Leave: true}, func(c *child) error {
		r, err := c.Receive()
		if err != nil {
			return err
		}
		if r.VolumeProtocol != protocol || r.LogVersion != redo.Version {
			return errors.New("it is of another release")
		}
		if err := c.Conn.Send(order{Device: &s.handover.Route}, append([]int{s.logFD}, s.handover.Descriptors...)...); err != nil {
			return err
		}
		r, err = c.Receive()
		if err == nil && r.Error != "" {
			err = errors.New(r.Error)
		}
		return err
	})
}

// watch replaces a finisher that was killed. The volume commits each change meanwhile.
func (s *standby) watch(v *volume.Volume, c *child) {
	for delay := firstRestartDelay; ; delay = min(2*delay, maxRestartDelay) {
		if c != nil {
			began := time.Now()
			select {
			case <-s.dismissed:
			case <-c.Exited:
				s.survival.CommitsEachChange.Store(true)
				go func() { _ = v.Sync() }() // Close holds the volume's lock while it waits for watch
			}
			c.Stop()
			if time.Since(began) > time.Second {
				delay = firstRestartDelay
			}
		}
		select {
		case <-s.dismissed:
			return
		case <-time.After(delay):
		}
		var err error
		if c, err = s.startChild(); err != nil {
			warn(err)
		}
		s.survival.CommitsEachChange.Store(err != nil)
	}
}

// close ends the finisher and frees the log. The standby may be nil.
func (s *standby) close() {
	if s == nil {
		return
	}
	s.handover.BeforeClose(nil)
	s.dismiss()
	if fencer := s.handover.Fencer; fencer != nil {
		fencer.WatchSession(nil)
	}
	_, _ = unix.Munmap(s.shared), unix.Close(s.logFD)
}
