package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/ext4/nfs"
	"github.com/duet/duet/libos"
	"github.com/duet/duet/metrics/exporter"
)

const (
	portmapPort = "111"
	// exportStopLimit is how long a stopping export waits for calls that wait for an absent drive.
	exportStopLimit = 30 * time.Second
)

type exportFlags struct {
	nfs           nfs.Config
	volume        ext4.Config
	listen, cache string
	metrics       string
	clients       []string
	portmap       bool
	host          string // of listen
}

func newDiskExport() *cobra.Command {
	var f exportFlags
	cmd := &cobra.Command{
		Use: "export URL", Short: "Serve the volume by NFSv3, on the link that DUET_LINK names", Args: takes(1),
		Example: "  duet disk export pci:0000:01:00.0 --allow 198.18.0.0/24\n" +
			"  mount -t nfs -o vers=3,tcp,nolock,nosuid,nodev 198.18.0.2:/ /mnt    # on a client",
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.parse(); err != nil {
				return err
			}
			stopMetrics, err := exporter.ServeDefault(f.metrics)
			if err != nil {
				return err
			}
			defer stopMetrics()
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			return withVolume(args[0], f.volume, func(fsys *ext4.FS) error { return f.serve(ctx, fsys) })
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.listen, "listen", ":2049", "the address for NFS and MOUNT")
	flags.StringSliceVar(&f.clients, "allow", nil, "the addresses and prefixes that may connect, whose root is trusted to name users (default: only loopback)")
	flags.BoolVar(&f.nfs.Insecure, "insecure", false, "accept calls from ports above 1023, which lets any user of an allowed machine act as any other")
	flags.BoolVar(&f.nfs.SquashRoot, "squash-root", false, "treat a client's root as user 65534")
	flags.BoolVar(&f.volume.ReadOnly, "read-only", false, "refuse every change")
	flags.BoolVar(&f.portmap, "portmap", true, "tell clients the port, on port 111, if that can be had")
	flags.StringVar(&f.cache, "cache", "", "the most memory for the volume's cache, such as 1GiB")
	flags.StringVar(&f.metrics, "metrics", "", exporter.Usage)
	return cmd
}

func (f *exportFlags) parse() error {
	host, port, err := net.SplitHostPort(f.listen)
	if err == nil {
		_, err = net.LookupPort("tcp", port)
	}
	f.host = host
	if err != nil {
		return fmt.Errorf("--listen=%q: %w; write it as :PORT or HOST:PORT", f.listen, err)
	}
	for _, client := range f.clients {
		prefix, ok := parseClient(strings.TrimSpace(client))
		if !ok {
			return fmt.Errorf("--allow has %q; give addresses or prefixes, such as 198.18.0.1,198.18.1.0/24", client)
		}
		f.nfs.Clients = append(f.nfs.Clients, prefix)
	}
	if f.cache != "" {
		size, err := humanize.ParseBytes(f.cache)
		if err != nil || size == 0 || size > math.MaxInt64 {
			return fmt.Errorf("--cache=%q is not a size; write it like 1GiB", f.cache)
		}
		f.volume.CacheBytes = int64(size)
	}
	return nil
}

func parseClient(text string) (prefix netip.Prefix, ok bool) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()), true
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix.Masked(), err == nil && !prefix.Addr().Is4In6()
}

func (f *exportFlags) serve(ctx context.Context, fsys *ext4.FS) error {
	ln, err := libos.Listen("tcp", f.listen)
	switch {
	case err == nil:
	case strings.Contains(err.Error(), "; "): // it has its cure
		return err
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("%w; stop the program that has the port, or give --listen another", err)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("%w; give --listen an address of the link, or :PORT for all", err)
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("%w; give --listen a port above 1023", err)
	default:
		return err
	}
	if f.portmap {
		f.nfs.Portmap, err = libos.Listen("tcp", net.JoinHostPort(f.host, portmapPort))
		if err != nil {
			_, port, _ := net.SplitHostPort(ln.Addr().String())
			slog.Warn("no portmapper, so clients must mount with port="+port+",mountport="+port+",tcp", "cause", err)
		}
	}
	clients := "loopback"
	if len(f.clients) > 0 {
		clients = strings.Join(f.clients, ",")
	}
	if cause := fsys.Usage().ReadOnlyCause; cause != nil && !f.volume.ReadOnly {
		slog.Warn("the volume takes no writes", "cause", cause)
	}
	slog.Info("ready", "address", ln.Addr().String(), "allow", clients)
	served := make(chan struct{})
	defer close(served)
	defer context.AfterFunc(ctx, func() {
		select {
		case <-served:
		case <-time.After(exportStopLimit):
			_ = fsys.Close() // which makes those calls fail, and Serve with them
		}
	})()
	return f.nfs.Serve(ctx, ln, fsys)
}
