package tcpip_test

import (
	"fmt"
	"io"
	"net/netip"

	"github.com/duet/duet/tcpip"
)

// A stack needs no link to talk to itself.
func Example() {
	stack := tcpip.New(tcpip.Config{Addrs: []netip.Prefix{netip.MustParsePrefix("198.18.0.1/24")}})
	settle := func() {
		for stack.Output() == tcpip.Busy {
		}
	}

	addr := netip.MustParseAddrPort("198.18.0.1:80")
	listener, _ := stack.Listen(addr, nil)
	client, _ := stack.Dial(addr)
	settle()

	server := listener.Accept()
	_, _ = server.Write([]byte("Hello, world"))
	server.Close()
	settle()

	greeting, err := io.ReadAll(client)
	fmt.Println(string(greeting), err, client.State())
	// Output: Hello, world <nil> CLOSE-WAIT
}
