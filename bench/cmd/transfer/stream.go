//go:build linux

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/stream"
)

// pieceSize is how much of a stream counts as one request, and is timed as one.
const pieceSize = 16 << 20

var errTimeIsUp = errors.New("the time is up")

// A stopwatch times each piece of a stream.
type stopwatch struct {
	recorder     *measure.Recorder
	start, piece time.Time
	bytes        int64
}

func newStopwatch() *stopwatch {
	now := time.Now()
	return &stopwatch{recorder: measure.NewRecorder(), start: now, piece: now}
}

func (s *stopwatch) moved(n int) {
	before := s.bytes / pieceSize
	s.bytes += int64(n)
	if s.bytes/pieceSize > before {
		s.lap()
	}
}

func (s *stopwatch) lap() {
	now := time.Now()
	s.recorder.Answered(now.Sub(s.piece))
	s.piece = now
}

// stop counts the last piece too, or a stall at the end would not show.
func (s *stopwatch) stop() measure.Traffic {
	s.lap()
	traffic := s.recorder.Traffic(time.Since(s.start))
	traffic.Bytes = s.bytes
	return traffic
}

type timedWriter struct {
	*stopwatch
	to    io.Writer
	limit time.Duration
}

func (w timedWriter) Write(p []byte) (int, error) {
	if w.bytes > 0 && time.Since(w.start) >= w.limit {
		return 0, errTimeIsUp
	}
	n, err := w.to.Write(p)
	w.moved(n)
	return n, err
}

type timedReader struct {
	*stopwatch
	from io.Reader
}

func (r timedReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	r.moved(n)
	return n, err
}

// upload ends when the server has said that it has every byte.
func upload(c net.Conn, d time.Duration) (measure.Traffic, error) {
	watch := newStopwatch()
	_, err := fmt.Fprintf(c, "POST /upload HTTP/1.1\r\nHost: bench\r\nContent-Length: %d\r\n\r\n", stream.Endless)
	if err == nil {
		err = stream.Send(timedWriter{watch, c, d})
	}
	if errors.Is(err, errTimeIsUp) {
		err = c.(*net.TCPConn).CloseWrite()
	}
	if err != nil {
		return measure.Traffic{}, err
	}
	response, err := http.ReadResponse(bufio.NewReader(c), nil)
	if err != nil {
		return measure.Traffic{}, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && string(answer) != strconv.FormatInt(watch.bytes, 10) {
		err = fmt.Errorf("%d bytes were sent, but the server answered %q", watch.bytes, answer)
	}
	return watch.stop(), err
}

func download(c net.Conn, d time.Duration) (measure.Traffic, error) {
	watch := newStopwatch()
	if _, err := io.WriteString(c, "GET /download HTTP/1.1\r\nHost: bench\r\n\r\n"); err != nil {
		return measure.Traffic{}, err
	}
	response, err := http.ReadResponse(bufio.NewReader(c), nil) //nolint:bodyclose // that would read the endless rest
	if err != nil {
		return measure.Traffic{}, err
	}
	_, err = stream.Drain(timedReader{watch, response.Body}, d)
	return watch.stop(), err
}
