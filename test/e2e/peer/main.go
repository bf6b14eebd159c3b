// Peer is Duet's end of the end-to-end tests. On port 7000 it echoes UDP
// datagrams, and obeys the first line of each TCP connection:
//
//	echo               send back what follows
//	sum                read to the end, and send its SHA-256
//	send N             send N random bytes, and then their SHA-256
//	dial NETWORK ADDR  dial, and obey the first line from there; over UDP, greet and then echo
//	ask ADDR           have the peer at ADDR echo, and send the connection's two addresses
//	addrs              send the stack's addresses
//	listen ADDR        listen on TCP, and send how that went
//	join GROUP:PORT    echo the datagrams to a group, and send how that went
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
	"time"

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
	case len(words) == 2 && words[0] == "ask":
		return report(c)(ask(words[1]))
	case len(words) == 1 && words[0] == "addrs":
		return report(c)(addrs())
	case len(words) == 2 && words[0] == "listen":
		return report(c)(listen(words[1]))
	case len(words) == 2 && words[0] == "join":
		return report(c)(join(words[1]))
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

func report(c net.Conn) func(string, error) error {
	return func(result string, err error) error {
		if err != nil {
			result = err.Error()
		}
		_, err = io.WriteString(c, result)
		return err
	}
}

func ask(address string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c, err := libos.DialContext(ctx, "tcp", address)
	if err != nil {
		return "", err
	}
	defer c.Close()
	if _, err = io.WriteString(c, "echo\na"); err == nil {
		_, err = c.Read(make([]byte, 1))
	}
	return fmt.Sprintf("%T %v %v", c, c.LocalAddr(), c.RemoteAddr()), err
}

func addrs() (string, error) {
	st, err := libos.Default()
	if err != nil {
		return "", err
	}
	return strings.Trim(fmt.Sprint(st.Addrs()), "[]"), nil
}

func listen(address string) (string, error) {
	ln, err := libos.Listen("tcp", address)
	if err != nil {
		return "", err
	}
	return "ok", ln.Close()
}

func join(address string) (string, error) {
	group, err := net.ResolveUDPAddr("udp", address)
	if err != nil {
		return "", err
	}
	pc, err := libos.ListenMulticastUDP("udp", nil, group)
	if err != nil {
		return "", err
	}
	go func() { log.Fatal(echoDatagrams(pc)) }()
	return "ok", nil
}
