package libos_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/duet/duet/libos"
	"github.com/duet/duet/nic/ring"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleListen() {
	ln, err := libos.Listen("tcp", "127.0.0.1:0")
	check(err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "Hello, world")
	})}
	go func() { _ = server.Serve(ln) }()
	defer server.Close()

	client := &http.Client{Transport: &http.Transport{DialContext: libos.DialContext}}
	response, err := client.Get("http://" + ln.Addr().String())
	check(err)
	defer response.Body.Close()
	_, err = io.Copy(os.Stdout, response.Body)
	check(err)
	// Output: Hello, world
}

func ExampleListenPacket() {
	server, err := libos.ListenPacket("udp", "127.0.0.1:0")
	check(err)
	defer server.Close()

	client, err := libos.DialContext(context.Background(), "udp", server.LocalAddr().String())
	check(err)
	defer client.Close()
	fmt.Fprint(client, "ping")

	buffer := make([]byte, 1500)
	n, _, err := server.ReadFrom(buffer)
	check(err)
	fmt.Printf("%s\n", buffer[:n])
	// Output: ping
}

func ExampleDialContext() {
	ln, err := libos.Listen("tcp", "127.0.0.1:0")
	check(err)
	defer ln.Close()

	client, err := libos.DialContext(context.Background(), "tcp", ln.Addr().String())
	check(err)
	defer client.Close()
	fmt.Fprint(client, "that is all")
	check(client.(libos.TCPConn).CloseWrite()) // where one would assert to *net.TCPConn

	server, err := ln.Accept()
	check(err)
	defer server.Close()
	_, err = io.Copy(os.Stdout, server)
	check(err)
	// Output: that is all
}

// Two stacks in one process, joined by a link in memory.
func ExampleNew() {
	ctx := context.Background()
	left, right := ring.Pair(1500, 1)
	server, err := libos.New(libos.Config{Device: left, Addr: "198.18.0.2/24"})
	check(err)
	client, err := libos.New(libos.Config{Device: right, Addr: "198.18.0.1/24"})
	check(err)

	_, err = server.Listen("tcp", "198.18.0.2:80")
	check(err)
	c, err := client.DialContext(ctx, "tcp", "198.18.0.2:80")
	check(err)
	fmt.Println(c.RemoteAddr())

	check(client.Shutdown(ctx))
	check(server.Shutdown(ctx))
	// Output: 198.18.0.2:80
}

// A context bounds the wait for an address. Here no DHCP server answers.
func ExampleNewContext() {
	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	defer cancel()
	link, _ := ring.Pair(1500, 1)
	_, err := libos.NewContext(ctx, libos.Config{Device: link, Addr: "dhcp"})
	fmt.Println(errors.Is(err, context.DeadlineExceeded))
	// Output: true
}

// A stack's messages go to the logger in its Config. This one has an address but no link.
func ExampleConfig_logger() {
	withoutTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: withoutTime}))
	st, err := libos.New(libos.Config{Addr: "198.18.0.2/24", Logger: logger})
	check(err)
	check(st.Shutdown(context.Background()))
	// Output: level=WARN msg="duet: Config.Addr has no effect, because Config.Link is not set and the link is local; set it to a link such as xdp:IFACE"
}

func ExampleStack_Mode() {
	link, _ := ring.Pair(1500, 1)
	for _, config := range []libos.Config{{}, {Link: "kernel"}, {Device: link, Addr: "198.18.0.2/24"}} {
		st, err := libos.New(config)
		check(err)
		fmt.Println(st.Mode())
		check(st.Shutdown(context.Background()))
	}
	// Output:
	// local
	// kernel
	// direct
}

func ExampleShutdown() {
	// This example ends the default stack, so it has to come last.
	ln, err := libos.Listen("tcp", "127.0.0.1:0")
	check(err)
	peer, err := net.Dial("tcp", ln.Addr().String())
	check(err)
	defer peer.Close()
	c, err := ln.Accept()
	check(err)
	fmt.Fprintln(c, "goodbye")

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	check(libos.Shutdown(ctx)) // the process may now exit

	_, err = io.Copy(os.Stdout, peer)
	check(err)
	// Output: goodbye
}
