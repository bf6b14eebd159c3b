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

func ExampleStack_Source() {
	stack := tcpip.New(tcpip.Config{
		Addrs:  []netip.Prefix{netip.MustParsePrefix("198.18.0.1/24"), netip.MustParsePrefix("198.18.1.1/24")},
		Routes: []tcpip.Route{{To: netip.MustParsePrefix("198.19.0.0/16"), Via: netip.MustParseAddr("198.18.1.254")}},
	})
	for _, remote := range []string{"198.18.0.9", "198.19.5.5", "198.18.7.7"} {
		fmt.Println(stack.Source(netip.MustParseAddr(remote)))
	}
	// Output:
	// 198.18.0.1 <nil>
	// 198.18.1.1 <nil>
	// invalid IP network is unreachable
}
