package finisher

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/duet/duet/ext4/internal/redo"
	"github.com/duet/duet/ext4/internal/volume"
	"github.com/duet/duet/internal/finisher/devices"
	"github.com/duet/duet/internal/finisher/launch"
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nvme"
)

const (
	// reopenLimit is how long the finisher tries to open a device that is away or busy.
	reopenLimit = time.Minute
	reopenDelay = 20 * time.Millisecond
	// reachLimit bounds the trial connection to a target.
	reachLimit = 3 * time.Second
)

func init() { launch.Enter(launch.Volume, standBy) }

// standBy is the finisher process's main function.
func standBy(socket *net.UnixConn, program *launch.Program) error {
	conn := unixmsg.AcceptingDescriptors[report, order](socket)
	if err := conn.Send(report{VolumeProtocol: protocol, LogVersion: redo.Version}); err != nil {
		return err
	}
	first, descriptors, err := conn.Receive()
	if err == nil {
		err = accept(first.Device, len(descriptors), program)
	}
	if err != nil {
		_ = conn.Send(report{Error: err.Error()})
		return err
	}
	_ = conn.Send(report{}) // the program may have ended already
	leave := make(chan bool, 1)
	go func() {
		last, _, _ := conn.Receive()
		leave <- last.Leave
	}()
	select {
	case <-program.Ended():
	case told := <-leave:
		if told {
			return nil
		}
		program.End()
	}
	shared := os.NewFile(uintptr(descriptors[0]), "log")
	log := io.NewSectionReader(shared, 0, redo.DefaultSize)
	if first.Device.URL == "" {
		return volume.Finish(inherit(*first.Device, descriptors[1], descriptors[2]), log)
	}
	program.AwaitGone()
	device, err := reopen(first.Device.URL)
	if err != nil {
		return err
	}
	err = awaitLastWrites(device, shared)
	if err == nil {
		err = volume.Finish(device, log)
	}
	return errors.Join(err, device.Close())
}

// awaitLastWrites keeps a write that the target still has of the dead program from landing on a newer one.
func awaitLastWrites(device *nvme.Device, shared io.ReaderAt) error {
	fencer := devices.Of(device).Fencer
	if fencer == nil {
		return nil
	}
	var session [8]byte
	if _, err := shared.ReadAt(session[:], sessionOffset); err != nil {
		return err
	}
	return fencer.AwaitSessionEnd(binary.NativeEndian.Uint64(session[:]))
}

// accept gives an error unless this process will be able to finish the volume.
func accept(route *devices.Route, descriptors int, program *launch.Program) error {
	if route == nil || descriptors < 1 || route.URL == "" && descriptors < 3 {
		return errors.New("the program's order is incomplete")
	}
	if route.Address != "" { // the program may reach it through a network of its own
		c, err := net.DialTimeout("tcp", route.Address, reachLimit)
		if err != nil {
			return fmt.Errorf("the kernel's sockets do not reach the target: %w", err)
		}
		_ = c.Close()
	}
	// The locks of a shared file keep the next program out in any case. It only waits less long for them.
	if err := devices.Announce(route.Name, program.Ending); err != nil && route.URL != "" {
		return err
	}
	return nil
}

func reopen(url string) (*nvme.Device, error) {
	for began := time.Now(); ; time.Sleep(reopenDelay) {
		device, err := nvme.Config{Queues: 1}.Open(url)
		if err == nil || time.Since(began) > reopenLimit {
			return device, err
		}
	}
}
