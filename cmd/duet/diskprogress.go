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

// progress counts the bytes written to it, and shows them on a terminal.
type progress struct {
	terminal    io.Writer // nil if nothing is to be shown
	start       time.Time
	done, total int64
	bar         *progressbar.ProgressBar
}

func newProgress(messages, to io.Writer, from io.Reader) *progress {
	p := &progress{start: time.Now(), total: -1}
	if isTerminal(messages) && !isTerminal(to) {
		p.terminal = messages
	}
	if f, ok := from.(fs.File); ok {
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
			p.total = info.Size()
		}
	}
	return p
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

func (p *progress) Write(b []byte) (int, error) {
	p.done += int64(len(b))
	if p.bar == nil && p.terminal != nil && time.Since(p.start) > quietTime {
		p.bar = progressbar.NewOptions64(p.total, progressbar.OptionSetWriter(p.terminal),
			progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
			progressbar.OptionFullWidth(), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	}
	if p.bar != nil {
		_ = p.bar.Set64(p.done) // a file that grows, or a broken terminal, does not fail the copy
	}
	return len(b), nil
}

func (p *progress) finish() {
	if p.bar != nil {
		_ = p.bar.Finish()
	}
}
