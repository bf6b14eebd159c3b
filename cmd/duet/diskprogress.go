package main

import (
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

const (
	// quietTime is how long a copy runs before it gets a bar.
	quietTime    = 500 * time.Millisecond
	unknownTotal = -1
)

// newProgress returns a bar that counts the bytes written to it, and shows on a terminal.
func newProgress(messages, to io.Writer, from io.Reader) *progressbar.ProgressBar {
	total := int64(unknownTotal)
	if f, ok := from.(fs.File); ok {
		if info, err := f.Stat(); err == nil {
			total = regularSize(info)
		}
	}
	return newBar(messages, total, !isTerminal(to))
}

func regularSize(info fs.FileInfo) int64 {
	if info.Mode().IsRegular() && info.Size() > 0 {
		return info.Size()
	}
	return unknownTotal
}

// newBar returns a bar for a copy of total bytes, which shows if it is wanted and messages is a terminal.
func newBar(messages io.Writer, total int64, wanted bool) *progressbar.ProgressBar {
	bar := progressbar.NewOptions64(total,
		progressbar.OptionSetVisibility(wanted && isTerminal(messages)),
		progressbar.OptionSetWriter(lateWriter{messages, time.Now().Add(quietTime)}),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionClearOnFinish())
	bar.StartWithoutRender()
	return bar
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// A lateWriter drops what comes before its time. It never fails: neither a
// broken terminal nor a file that outgrows its bar is a reason to stop a copy.
type lateWriter struct {
	io.Writer
	from time.Time
}

func (w lateWriter) Write(p []byte) (int, error) {
	if time.Now().After(w.from) {
		_, _ = w.Writer.Write(p)
	}
	return len(p), nil
}
