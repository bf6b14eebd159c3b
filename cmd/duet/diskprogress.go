package main

import (
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// quietTime is how long a copy runs before it gets a bar.
const quietTime = 500 * time.Millisecond

// newProgress returns a bar that counts the bytes written to it, and shows on a terminal.
func newProgress(messages, to io.Writer, from io.Reader) *progressbar.ProgressBar {
	total := int64(-1)
	if f, ok := from.(fs.File); ok {
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
			total = info.Size()
		}
	}
	return progressbar.NewOptions64(total,
		progressbar.OptionSetVisibility(isTerminal(messages) && !isTerminal(to)),
		progressbar.OptionSetWriter(lateWriter{messages, time.Now().Add(quietTime)}),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionClearOnFinish())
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
