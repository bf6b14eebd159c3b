package tap

import (
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/handover"
)

// A claim is the first queue, which keeps a device that was created for the link. Its state is the device's index.
const claimFormat handover.Format = "tapclaim1"

func (d *device) claim() (driver.Handover, error) {
	return handover.Pack(claimFormat, int32(d.index), d.queues[:1:1])
}

// claims reports whether the claim is on that device.
func claims(claim driver.Handover, existing netlink.Link) bool {
	index, err := handover.Unpack[int32](claimFormat, claim)
	return err == nil && len(claim.Descriptors) == 1 && int(index) == existing.Attrs().Index && checkAttached(claim.Descriptors[0]) == nil
}

// succeed reuses the claim's queue as the first queue of the new link.
func (d *device) succeed(claim driver.Handover) (multiQueue bool, err error) {
	fd, err := handover.Duplicate(claim.Descriptors[0])
	if err != nil {
		return false, err
	}
	d.queues = append(d.queues, fd)
	var request unix.Ifreq
	if err := unix.IoctlIfreq(fd, unix.TUNGETIFF, &request); err != nil {
		return false, os.NewSyscallError("TUNGETIFF", err)
	}
	d.created = request.Uint16()&unix.IFF_PERSIST == 0
	return request.Uint16()&unix.IFF_MULTI_QUEUE != 0, enableOffloads(fd)
}

// Abandon does for a claim that nobody will use what Close does for a link. The caller then closes the descriptors.
func Abandon(claim driver.Handover) {
	if _, err := handover.Unpack[int32](claimFormat, claim); err == nil && len(claim.Descriptors) == 1 {
		disableOffloads(claim.Descriptors[0])
	}
}
