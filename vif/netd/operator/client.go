package operator

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/vif/internal/control"
)

// Status is what `duet status` shows.
type Status struct {
	Netd ServerStatus `json:"netd"`
	Apps []AppStatus  `json:"apps"`
}

type (
	// ServerStatus describes the server.
	ServerStatus = control.NetdStatus
	// AppStatus describes a program.
	AppStatus = control.AppStatus
	// VFStatus describes a direct link.
	VFStatus = control.VFStatus
)

// QueryStatus asks the netd in dir, or in the usual folders if dir is empty.
func QueryStatus(ctx context.Context, dir string) (Status, error) {
	return askStatus(ctx, dir, control.Request{Op: control.OpStatus})
}

// Upgrade replaces the forwarder with the program that is now on disk where
// netd was started from. If that fails to start, the old one carries on.
func Upgrade(ctx context.Context, dir string) (Status, error) {
	return askStatus(ctx, dir, control.Request{Op: control.OpUpgrade})
}

// Switch moves the program with a name or pid to "direct" or "shared", or
// leaves that to netd with "auto". The pause is zero if nothing had to move.
func Switch(ctx context.Context, dir, name, mode string) (pause time.Duration, err error) {
	err = ask(ctx, dir, control.Request{Op: control.OpSwitch, Name: name, Mode: control.Mode(mode)}, func(reply control.Reply) bool {
		if reply.Outcome != nil {
			pause = reply.Outcome.Pause
		}
		return true
	})
	return pause, err
}

func askStatus(ctx context.Context, dir string, request control.Request) (Status, error) {
	status := Status{Apps: []AppStatus{}}
	err := ask(ctx, dir, request, func(reply control.Reply) bool {
		if reply.App != nil {
			status.Apps = append(status.Apps, *reply.App)
		} else if reply.Netd != nil {
			status.Netd = *reply.Netd
		}
		return reply.Netd != nil
	})
	return status, err
}

// ask sends a request, and passes each reply to take until take reports that it was the last.
func ask(ctx context.Context, dir string, request control.Request, take func(control.Reply) (last bool)) error {
	conn, err := control.Dial(dir, os.Getenv("DUET_NETD_USER"))
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	request.Version = control.Version
	_ = conn.Send(request) // If the keeper has hung up, its reason can still be read.
	for {
		reply, descriptors, err := conn.Receive()
		unixmsg.CloseAll(descriptors)
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("netd does not answer (%w); see whether it is stopped", ctx.Err())
		case err != nil:
			return fmt.Errorf("netd hung up (%w); see its log", err)
		case reply.Error != nil:
			return errors.New(reply.Error.Text)
		case take(reply):
			return nil
		}
	}
}
