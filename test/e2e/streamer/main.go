//go:build linux

// Streamer is the program that the tests of endings end. It runs the streams
// that package ledger plans, and counts their bytes in the ledger that it gets
// as descriptor 3. It dials the host from which its first connection comes.
//
// On SIGUSR1 it ends as its argument says: "return" closes every connection and
// returns from main, "exit" calls os.Exit, and "panic" panics. It never calls
// libos.Shutdown, and has no handler for SIGTERM.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/duet/duet/libos"
	"github.com/duet/duet/test/e2e/streamer/ledger"
)

func main() {
	end := make(chan os.Signal, 1)
	signal.Notify(end, syscall.SIGUSR1)
	file := os.NewFile(3, "ledger")
	book, _, err := ledger.Map(file)
	check(err)
	check(file.Close())
	ln, err := libos.Listen("tcp", fmt.Sprint(":", ledger.Port))
	check(err)
	log.Print("ready address=", ln.Addr())

	var working sync.WaitGroup
	streams := open(ln, book)
	for _, s := range streams {
		working.Go(func() { check(s.run()) })
	}
	<-end
	switch os.Args[1] {
	case "exit":
		os.Exit(ledger.ExitCode)
	case "panic":
		panic("the test asked for it")
	}
	for _, s := range streams {
		check(s.conn.Close())
	}
	working.Wait()
}

func check(err error) {
	if err != nil && !errors.Is(err, net.ErrClosed) {
		log.Fatal(err)
	}
}

func open(ln net.Listener, book *ledger.Ledger) (streams []stream) {
	for _, plan := range ledger.Plans {
		if !plan.Dialled {
			c, err := ln.Accept()
			check(err)
			var index [1]byte
			_, err = io.ReadFull(c, index[:])
			check(err)
			streams = append(streams, stream{c.(libos.TCPConn), book, int(index[0])})
		}
	}
	peer := netip.AddrPortFrom(streams[0].conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap(), book.PeerPort)
	for index, plan := range ledger.Plans {
		if plan.Dialled {
			c, err := libos.DialContext(context.Background(), "tcp", peer.String())
			check(err)
			_, err = c.Write([]byte{byte(index)})
			check(err)
			streams = append(streams, stream{c.(libos.TCPConn), book, index})
		}
	}
	return streams
}

type stream struct {
	conn  libos.TCPConn
	book  *ledger.Ledger
	index int
}

func (s stream) counts() *ledger.Counts { return &s.book.Streams[s.index] }

func (s stream) run() (err error) {
	plan := ledger.Plans[s.index]
	if plan.Unread {
		_, err = io.ReadFull(s.conn, make([]byte, 1))
	}
	if plan.Work == ledger.Abortive {
		err = s.conn.SetLinger(0)
	}
	s.counts().Started.Store(true)
	for err == nil {
		switch plan.Work {
		case ledger.Writes:
			err = s.write(randomSize())
		case ledger.Blobs:
			err = s.writeBlob(randomSize())
		case ledger.Short:
			return errors.Join(s.write(ledger.ShortBytes), s.conn.Close())
		case ledger.Requests, ledger.Idle, ledger.Abortive:
			err = s.answer()
		case ledger.Nothing:
			return nil
		}
	}
	return fmt.Errorf("%+v: %w", plan, err)
}

// randomSize makes small writes about as common as large ones.
func randomSize() int { return 1 + rand.IntN(ledger.MaxPiece>>rand.IntN(12)) }

func (s stream) answer() error {
	n, err := io.ReadFull(s.conn, make([]byte, ledger.RequestBytes))
	s.counts().Read.Add(int64(n))
	if err != nil {
		return err
	}
	return s.write(ledger.ResponseBytes)
}

func (s stream) write(size int) error {
	return s.record(size, func(offset int64) (int64, error) {
		n, err := s.conn.Write(s.book.Bytes(s.index, offset, size))
		return int64(n), err
	})
}

var lastingBlob = sync.OnceValue(func() libos.Blob { return libos.NewBlob(ledger.Pattern) })

// writeBlob sends a part of a Blob that lasts, or one that only the connection will hold.
func (s stream) writeBlob(size int) error {
	return s.record(size, func(offset int64) (int64, error) {
		if rand.IntN(2) == 0 {
			return libos.NewBlob(s.book.Bytes(s.index, offset, size)).WriteTo(s.conn)
		}
		from := s.book.Place(s.index, offset)
		return lastingBlob().Slice(from, from+size).WriteTo(s.conn)
	})
}

func (s stream) record(size int, write func(offset int64) (int64, error)) error {
	counts := s.counts()
	offset := counts.Accepted.Load()
	counts.Offered.Store(offset + int64(size))
	n, err := write(offset)
	counts.Accepted.Store(offset + n)
	counts.Offered.Store(offset + n)
	return err
}
