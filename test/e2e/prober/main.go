// Prober is each end of the tests of the host's firewall, on any link. Its arguments are
// the path of a Unix socket and some ports. On those ports it echoes TCP and UDP, with the port's
// number before each stream or datagram. On the Unix socket it answers one line per connection:
//
//	NETWORK ADDR TIMEOUT    exchange data with the prober at ADDR, and say how that went
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/duet/duet/libos"
)

const portLen = len("7000")

func main() {
	for _, port := range os.Args[2:] {
		ln, err := libos.Listen("tcp", ":"+port)
		if err != nil {
			log.Fatal(err)
		}
		go serve(ln, func(c net.Conn) { _, _ = io.Copy(c, io.MultiReader(bytes.NewBufferString(port), c)) })
		pc, err := libos.ListenPacket("udp", ":"+port)
		if err != nil {
			log.Fatal(err)
		}
		go echoDatagrams(pc, port)
	}
	control, err := net.Listen("unix", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	log.Print("ready address=", control.Addr())
	serve(control, func(c net.Conn) {
		var network, address string
		var timeout time.Duration
		if _, err := fmt.Fscanln(c, &network, &address, &timeout); err == nil {
			_, _ = io.WriteString(c, describe(exchange(network, address, timeout)))
		}
	})
}

func serve(ln net.Listener, handle func(net.Conn)) {
	for {
		c, err := ln.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go func() {
			defer c.Close()
			handle(c)
		}()
	}
}

func echoDatagrams(pc net.PacketConn, port string) {
	for buffer := append([]byte(port), make([]byte, 1<<16)...); ; {
		n, from, err := pc.ReadFrom(buffer[portLen:])
		if err != nil {
			log.Fatal(err)
		}
		_, _ = pc.WriteTo(buffer[:portLen+n], from) // the firewall may refuse it
	}
}

// exchange returns the port that has answered. The data is enough for super-frames and for fragments.
func exchange(network, address string, timeout time.Duration) (port string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	c, err := libos.DialContext(ctx, network, address)
	if err != nil {
		return "", err
	}
	defer c.Close()
	_ = c.SetDeadline(time.Now().Add(timeout))
	sizes := []int{300_000}
	if network == "udp" {
		sizes = []int{10, 10, 10, 1000, 5000, 30_000, 10}
	}
	for _, size := range sizes {
		sent, got := make([]byte, size), make([]byte, portLen+size)
		_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(sent)
		if network == "tcp" {
			go func() { _, _ = c.Write(sent) }()
		} else if _, err := c.Write(sent); err != nil {
			return "", err
		}
		if _, err := io.ReadFull(c, got); err != nil {
			if network == "tcp" || port != "" {
				err = errors.New("broken: " + err.Error())
			}
			return "", err
		}
		if port = string(got[:portLen]); !bytes.Equal(sent, got[portLen:]) {
			return "", errors.New("garbled")
		}
	}
	return port, nil
}

func describe(port string, err error) string {
	switch failure, _ := errors.AsType[net.Error](err); {
	case err == nil:
		return port
	case failure != nil && failure.Timeout():
		return "silence"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "refused"
	case errors.Is(err, syscall.EPERM):
		return "forbidden"
	default:
		return err.Error()
	}
}
