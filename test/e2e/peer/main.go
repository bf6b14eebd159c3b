// Peer is Duet's end of the end-to-end tests. On port 7000 it echoes UDP
// datagrams, and obeys the first line of each TCP connection:
//
//	echo               send back what follows
//	sum                read to the end, and send its SHA-256
//	send N             send N random bytes, and then their SHA-256
//	dial NETWORK ADDR  dial, and obey the first line from there; over UDP, greet and then echo
package main

import (
	"bufio"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"

	"github.com/duet/duet/libos"
)

const (
	address     = ":7000"
	maxDatagram = 1 << 16
	copyBytes   = 256 << 10
)

func main() {
	ln, err := libos.Listen("tcp", address)
	if err != nil {
		log.Fatal(err)
	}
	pc, err := libos.ListenPacket("udp", address)
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(echoDatagrams(pc)) }()
	log.Print("ready address=", ln.Addr())
	for {
		c, err := ln.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go func() {
			if err := obey(c); err != nil {
				log.Print(err)
			}
		}()
	}
}

func echoDatagrams(pc net.PacketConn) error {
	for buffer := make([]byte, maxDatagram); ; {
		n, from, err := pc.ReadFrom(buffer)
		if err != nil {
			return err
		}
		if _, err := pc.WriteTo(buffer[:n], from); err != nil {
			log.Print(err)
		}
	}
}

func obey(c net.Conn) error {
	defer c.Close()
	in := bufio.NewReaderSize(c, copyBytes)
	line, err := in.ReadString('\n')
	if err != nil {
		return err
	}
	switch words := strings.Fields(line); {
	case len(words) == 1 && words[0] == "echo":
		_, err = io.Copy(c, in)
		return err
	case len(words) == 1 && words[0] == "sum":
		hash := sha256.New()
		if _, err = io.Copy(hash, in); err == nil {
			_, err = c.Write(hash.Sum(nil))
		}
		return err
	case len(words) == 2 && words[0] == "send":
		return send(c, words[1])
	case len(words) == 3 && words[0] == "dial":
		return dial(words[1], words[2])
	}
	return fmt.Errorf("unknown command %q", line)
}

func send(c net.Conn, count string) error {
	size, err := strconv.ParseInt(count, 10, 64)
	if err != nil {
		return err
	}
	hash := sha256.New()
	random := io.LimitReader(rand.NewChaCha8([32]byte{}), size)
	if _, err = io.CopyBuffer(io.MultiWriter(c, hash), random, make([]byte, copyBytes)); err == nil {
		_, err = c.Write(hash.Sum(nil))
	}
	return err
}

func dial(network, address string) error {
	c, err := libos.DialContext(context.Background(), network, address)
	if err != nil {
		return err
	}
	if network == "tcp" {
		return obey(c)
	}
	defer c.Close()
	if _, err = io.WriteString(c, "hello"); err == nil {
		_, err = io.Copy(c, c)
	}
	return err
}
