package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/duet/duet/internal/operations/capture"
	"github.com/duet/duet/internal/operations/inspect"
	"github.com/duet/duet/nic"
)

const standardOutput = "-"

type captureFlags struct {
	capture.Options
	file, host string
}

func newCapture(dir *string) *cobra.Command {
	var f captureFlags
	cmd := &cobra.Command{
		Use: "capture NAME|PID", Short: "Write a program's frames as pcapng, until interrupted", Args: takes(1),
		Example:           "  duet capture hello --port 80 | tcpdump -nr -\n  duet capture hello -c 1000 -w hello.pcapng",
		ValidArgsFunction: completeProgram(dir),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.parse(cmd); err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			signal.Ignore(syscall.SIGPIPE) // a reader that has seen enough is no failure
			if pipe, ok := cmd.OutOrStdout().(*os.File); ok && f.file == standardOutput {
				go onHangUp(pipe, stop)
			}
			return askProgram(ctx, *dir, args[0], func(target inspect.Target) error {
				return f.run(ctx, target, cmd.OutOrStdout(), cmd.ErrOrStderr())
			})
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&f.file, "write", "w", standardOutput, "the `file` to write, or - for standard output")
	flags.Uint16Var(&f.Port, "port", 0, "only TCP and UDP from or to this `port`")
	flags.StringVar(&f.host, "host", "", "only packets from or to this `address` or prefix")
	flags.Uint64VarP(&f.Count, "count", "c", 0, "stop after this `number` of frames")
	flags.Uint32VarP(&f.SnapLength, "snap-length", "s", 0, "keep this many `bytes` of each frame (default: all)")
	return cmd
}

// onHangUp calls gone once a pipe has lost its reader. Waiting for the next write to fail could take for ever.
func onHangUp(pipe *os.File, gone func()) {
	fds := []unix.PollFd{{Fd: int32(pipe.Fd())}} // errors and hang-ups need no asking
	for {
		if _, err := unix.Poll(fds, -1); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	if fds[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0 {
		gone()
	}
}

func (f *captureFlags) parse(cmd *cobra.Command) error {
	if cmd.Flags().Changed("host") {
		var ok bool
		f.Host, ok = parseClient(strings.TrimSpace(f.host))
		if !ok {
			return fmt.Errorf("--host=%q is not an address; give one such as 198.18.0.1, or a prefix such as 2001:2::/48", f.host)
		}
	}
	if f.SnapLength == 0 || f.SnapLength > capture.MaxSnapLength {
		f.SnapLength = capture.MaxSnapLength
	}
	stdout, _ := cmd.OutOrStdout().(*os.File)
	switch {
	case f.Port == 0 && cmd.Flags().Changed("port"):
		return errors.New("--port=0 is not a port; give 1 to 65535, or leave it out")
	case f.SnapLength < nic.HeaderLen:
		return fmt.Errorf("--snap-length=%d cuts the Ethernet header; give %d or more, such as 128 for all headers", f.SnapLength, nic.HeaderLen)
	case f.file == standardOutput && stdout != nil && term.IsTerminal(int(stdout.Fd())):
		return errors.New("pcapng is not text; add `| tcpdump -nr -`, or give --write FILE")
	}
	return nil
}

func (f *captureFlags) run(ctx context.Context, target inspect.Target, stdout, stderr io.Writer) error {
	var file *os.File
	var out *pcapng
	dropped, err := target.Capture(ctx, f.Options, func(batch []byte) (err error) {
		if out != nil {
			return out.add(batch)
		}
		// Only now, so that a refusal leaves an old file as it was.
		if f.file != standardOutput {
			if file, err = os.OpenFile(f.file, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err != nil {
				return fmt.Errorf("%w; give --write a file that you can write", err)
			}
			stdout = file
		}
		if out, err = newPcapng(stdout, f.SnapLength); err == nil {
			fmt.Fprintf(stderr, "duet: capturing pid %d\n", target.PID)
		}
		return err
	})
	switch {
	case out == nil:
	case err == nil:
		err = out.finish(dropped)
		fmt.Fprintf(stderr, "duet: %d frames captured, %d dropped\n", out.frames, dropped)
	case errors.Is(err, inspect.ErrGone):
		err = fmt.Errorf("%w, or was not read for a minute; the %d frames captured are whole", err, out.frames)
	}
	if errors.Is(err, syscall.EPIPE) {
		err = nil
	}
	if file != nil {
		err = errors.Join(err, file.Close())
	}
	return err
}
