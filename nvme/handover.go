package nvme

import (
	"errors"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/duet/duet/internal/finisher/devices"
	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/tcp"
)

type inheritable = devices.Carrier

var errOwnDial = errors.New("only this program can reach the target, because it has set nvme.Config.Dial")

// offerHandover records how the finisher of a volume on the device can reach it.
func (d *Device) offerHandover(at location, ownDial bool) {
	h := devices.Of(&d.inheritable)
	id, err := at.identify()
	h.Name, h.Refusal = id.Name, err
	if file, ok := d.driver.(block.Sharer); ok {
		h.Offset, h.Size, h.BlockSize, h.Descriptors = d.partition.Offset, d.info.Size, d.info.BlockSize, file.Descriptors()
		return
	}
	h.URL = d.url
	h.Fencer, _ = d.driver.(devices.Fencer)
	switch {
	case at.scheme == "vhost-user": // a finisher has another working directory
		path, err := filepath.Abs(at.target)
		h.URL, h.Refusal = at.scheme+":"+path+"?", errors.Join(h.Refusal, err)
		if i := strings.LastIndexByte(d.url, '?'); i >= 0 {
			h.URL += d.url[i+1:]
		}
	case at.scheme == "tcp" && ownDial:
		h.Refusal = errOwnDial
	case at.scheme == "tcp":
		target, _ := tcp.Normalize(at.target) // which has been opened
		h.Address, _, _ = strings.Cut(target, "/")
	}
}

// openAfterFinisher calls open, and sees to it that a finisher of the program that had the device has it first.
func openAfterFinisher(at location, limit time.Duration, open func() (*Device, error)) (*Device, error) {
	id, err := at.identify()
	if err != nil {
		return open() // which explains the error better
	}
	// A finisher shares its program's open file, so no other opener can come between them.
	shared := at.scheme == "file"
	if !shared {
		if err := devices.FindFinisher(id.Name, limit).Wait(); err != nil {
			return nil, err
		}
	}
	d, err := open()
	if err == nil && shared || err != nil && !errors.Is(err, syscall.EBUSY) {
		return d, err
	}
	// The program may have ended meanwhile, and its finisher then waits for this opener to let go.
	finisher := devices.FindFinisher(id.Name, limit)
	if finisher == nil {
		return d, err
	}
	if err == nil {
		_ = d.Close()
	}
	if err := finisher.Wait(); err != nil {
		return nil, err
	}
	return open()
}
