package server

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/duet/duet/examples/nginxlike/internal/accesslog"
	"github.com/duet/duet/examples/nginxlike/internal/config"
	"github.com/duet/duet/examples/nginxlike/internal/proxy"
)

const (
	name         = "nginxlike"
	shutdownPoll = 20 * time.Millisecond

	// From this many connections on, new ones get a short send queue. Otherwise clients that never
	// read could hold gigabytes.
	manyConnections     = 1024
	shortSendQueueBytes = 64 << 10
)

// An Environment is how a server reaches the network and its files.
type Environment struct {
	Listen   func(network, address string) (net.Listener, error)
	Dial     proxy.Dial
	OpenRoot func(config.VirtualHost) (fs.FS, error)
}

// A Server serves whichever configuration was applied last.
type Server struct {
	// Leaving makes every response its connection's last.
	Leaving atomic.Bool

	env     Environment
	log     accesslog.Log
	conns   connSet
	workers workerPool

	mu        sync.Mutex
	loaded    *loadedConfig
	listeners map[string]*listener // by the address that was asked for
	stopped   bool
}

// New returns a server that listens nowhere.
func New(env Environment) *Server {
	return &Server{env: env, listeners: map[string]*listener{}, workers: newWorkerPool()}
}

// Check loads what a configuration names, and listens nowhere.
func (s *Server) Check(c *config.Config) error {
	if _, err := loadConfig(c, s.env); err != nil {
		return err
	}
	return withLogCure(accesslog.Check(c.AccessLog))
}

// Apply changes to a configuration, and returns the addresses that it newly
// listens on. After an error, everything is as it was.
func (s *Server) Apply(c *config.Config) (opened []net.Addr, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return nil, net.ErrClosed
	}
	next, err := loadConfig(c, s.env)
	if err != nil {
		return nil, err
	}
	logFile, err := openLog(c.AccessLog)
	if err != nil {
		return nil, err
	}
	added, err := s.listenFor(next)
	if err != nil {
		if logFile != nil {
			_ = logFile.Close()
		}
		return nil, err
	}
	s.log.Switch(logFile)
	for address, ln := range s.listeners {
		if next.portAt(address) == nil {
			ln.close()
			delete(s.listeners, address)
		}
	}
	for _, p := range next.ports {
		if ln := added[p.address]; ln == nil {
			s.listeners[p.address].port.Store(p)
		} else {
			ln.port.Store(p)
			s.listeners[p.address], opened = ln, append(opened, ln.Addr())
			go s.accept(ln)
		}
	}
	if s.loaded != nil {
		s.loaded.retire()
	}
	s.loaded = next
	return opened, nil
}

// listenFor opens all the listeners that a configuration needs and that are not open yet, or none.
func (s *Server) listenFor(next *loadedConfig) (map[string]*listener, error) {
	added := map[string]*listener{}
	for _, p := range next.ports {
		if s.listeners[p.address] != nil {
			continue
		}
		ln, err := s.env.Listen("tcp", p.address)
		if err != nil {
			for _, ln := range added {
				ln.close()
			}
			return nil, p.fallback.explainListen(err)
		}
		added[p.address] = &listener{Listener: ln}
	}
	return added, nil
}

func openLog(path string) (io.WriteCloser, error) {
	file, err := accesslog.Open(path)
	return file, withLogCure(err)
}

func withLogCure(err error) error {
	if err == nil {
		return nil
	}
	return withCure(err, "put the access log in a directory that this user can write")
}

// ReopenLog lets the log be rotated while no new configuration can be applied.
func (s *Server) ReopenLog() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.loaded == nil || s.stopped {
		return nil
	}
	file, err := openLog(s.loaded.logPath)
	if err == nil {
		s.log.Switch(file)
	}
	return err
}

// Connections counts those that are open.
func (s *Server) Connections() int { return s.conns.count() }

// StopAccepting closes the listeners for good, and asks HTTP/2 clients to leave.
func (s *Server) StopAccepting() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	for _, ln := range s.listeners {
		ln.close()
	}
	clear(s.listeners)
	s.conns.each((*conn).askToLeave)
}

// Shutdown closes each connection once it has no request under way, and the rest when ctx ends.
func (s *Server) Shutdown(ctx context.Context) error {
	s.StopAccepting()
	defer s.log.Switch(nil)
	defer s.workers.stop()
	for s.conns.count() > 0 {
		s.conns.each((*conn).closeIfIdle)
		select {
		case <-ctx.Done():
			s.conns.each(func(c *conn) { _ = c.raw.Close() })
			return ctx.Err()
		case <-time.After(shutdownPoll):
		}
	}
	if s.loaded != nil {
		s.loaded.retire()
	}
	return nil
}

// A listener outlives reloads for as long as some host has its address.
type listener struct {
	net.Listener
	port   atomic.Pointer[port]
	closed atomic.Bool
}

func (ln *listener) close() {
	ln.closed.Store(true)
	_ = ln.Close()
}

// accept outlasts errors such as a lack of descriptors, which pass when clients leave.
func (s *Server) accept(ln *listener) {
	const firstPause, longestPause = 5 * time.Millisecond, time.Second
	for pause := firstPause; ; {
		raw, err := ln.Accept()
		switch {
		case err == nil:
			s.admit(ln, raw)
			pause = firstPause
		case ln.closed.Load() || errors.Is(err, net.ErrClosed):
			return
		default:
			slog.Error("cannot accept a connection", "error", err)
			time.Sleep(pause)
			pause = min(2*pause, longestPause)
		}
	}
}

func (s *Server) admit(ln *listener, raw net.Conn) {
	c := newConn(s, ln, raw)
	if others, ok := s.conns.add(c, c.port.limits.Connections); ok {
		if tcp, ok := raw.(interface{ SetWriteBuffer(int) error }); ok && others >= manyConnections {
			_ = tcp.SetWriteBuffer(shortSendQueueBytes)
		}
		s.workers.serve(c)
		return
	}
	// This cannot wait: a new connection has room for it.
	if !c.port.secure {
		_, _ = io.WriteString(raw, "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
	}
	_ = raw.Close()
}
