package nfs_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/netip"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/ext4/nfs"
	"github.com/duet/duet/internal/testkit/testdisk"
)

func ExampleConfig_Serve() {
	fsys, err := ext4.Open(testdisk.NewMemory(testdisk.Empty())) // or a device from nvme.Open
	if err != nil {
		log.Fatal(err)
	}
	defer fsys.Close()
	ln, err := net.Listen("tcp", "127.0.0.1:0") // or libos.Listen("tcp", ":2049")
	if err != nil {
		log.Fatal(err)
	}

	ctx, stop := context.WithCancel(context.Background())
	go stop() // a server would do this on SIGTERM
	config := nfs.Config{Clients: []netip.Prefix{netip.MustParsePrefix("198.18.0.0/24")}, SquashRoot: true}
	fmt.Println(config.Serve(ctx, ln, fsys))
	// Output: <nil>
}
