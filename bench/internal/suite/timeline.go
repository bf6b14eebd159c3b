//go:build linux

package suite

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/timeline"
	"github.com/duet/duet/vif/netd/operator"
)

// A timelineEvent is something that is done to the program, or to the netd in dir. Only a switch reports a pause.
type timelineEvent struct {
	label string
	do    func(ctx context.Context, dir string) (pause time.Duration, err error)
}

var acts = []timelineEvent{
	{"switch to direct", switchTo("direct")},
	{"switch to shared", switchTo("shared")},
	{"SIGKILL forwarder", killForwarder},
	{"duet upgrade", upgrade},
}

func switchTo(mode string) func(context.Context, string) (time.Duration, error) {
	return func(ctx context.Context, dir string) (time.Duration, error) {
		return operator.Switch(ctx, dir, switchable, mode)
	}
}

func killForwarder(ctx context.Context, dir string) (time.Duration, error) {
	status, err := operator.QueryStatus(ctx, dir)
	if err != nil || status.Netd.ForwarderPID <= 0 {
		return 0, cmp.Or(err, errors.New("no forwarder is running"))
	}
	return 0, syscall.Kill(status.Netd.ForwarderPID, syscall.SIGKILL)
}

func upgrade(ctx context.Context, dir string) (time.Duration, error) {
	_, err := operator.Upgrade(ctx, dir)
	return 0, err
}

// A meterLoad only checks the page: Timeline runs the program meter itself.
type meterLoad struct {
	idleLoad
	program string
}

func (l meterLoad) programs() []string { return []string{l.program} }

// Timeline loads a hello on a dedicated address, and after each phase does
// something to it: two switches, a crash and an upgrade.
func (w *Workspace) Timeline(ctx context.Context, phase time.Duration, into *timeline.Recorder) error {
	load := meterLoad{idleLoad{helloPage, 1}, w.path("bench/meter")}
	c := Case{load: load, Contestants: []Contestant{w.dedicated("hello", w.hello("gnet"))}}
	if err := CheckMachine([]Case{c}); err != nil {
		return err
	}
	s, err := newInstance(ctx, c, c.Contestants[0], "")
	if err != nil {
		return err
	}
	defer s.close()
	length := time.Duration(len(acts)+1) * phase
	ctx, cancel := context.WithTimeout(ctx, length+overtime)
	defer cancel()

	buckets, output, err := os.Pipe()
	if err != nil {
		return err
	}
	defer buckets.Close()
	meter, err := process.Command{
		Args: []string{load.program, "--server", s.rig.target(), "--duration", length.String()}, Stdout: output,
	}.Start(s.rig.client, loadCore)
	_ = output.Close()
	if err != nil {
		return err
	}
	recorded := make(chan error, 1)
	go func() { recorded <- record(buckets, into) }()
	if err = perform(ctx, s.rig.dir, phase, into); err == nil {
		_, err = meter.Wait(ctx)
	}
	meter.Stop()
	return cmp.Or(s.ended(), err, <-recorded)
}

func record(buckets io.Reader, into *timeline.Recorder) error {
	for decoder := json.NewDecoder(buckets); decoder.More(); {
		var b timeline.Bucket
		if err := decoder.Decode(&b); err != nil {
			return fmt.Errorf("read the meter: %w", err)
		}
		into.AddBucket(b)
	}
	return nil
}

func perform(ctx context.Context, dir string, phase time.Duration, into *timeline.Recorder) error {
	due := time.Now()
	for _, a := range acts {
		due = due.Add(phase)
		if err := sleep(ctx, time.Until(due)); err != nil {
			return err
		}
		at := time.Now()
		pause, err := a.do(ctx, dir)
		if err != nil {
			return fmt.Errorf("%s: %w", a.label, err)
		}
		into.AddEvent(timeline.Event{At: at, Done: time.Now(), Label: a.label, Pause: pause})
	}
	return nil
}
