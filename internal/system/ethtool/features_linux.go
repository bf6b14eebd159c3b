package ethtool

import (
	"bytes"
	"encoding/binary"
	"unsafe"

	"golang.org/x/sys/unix"
)

// featureSet is ETH_SS_FEATURES, and nameLen ETH_GSTRING_LEN.
const featureSet, nameLen = 4, 32

// These are from enum ethtool_flags.
const flagTxVLAN, flagRxVLAN, flagLRO = 1 << 7, 1 << 8, 1 << 15

// The names of features, as `ethtool -K` takes them.
const (
	StripsTags  = "rx-vlan-hw-parse"
	FiltersTags = "rx-vlan-filter"
)

// A Feature is the state of one of a device's switches.
type Feature struct {
	On, Changeable bool
}

// Features returns a device's features by the kernel's names for them.
func Features(device string) (map[string]Feature, error) {
	names, err := featureNames(device)
	if err != nil {
		return nil, err
	}
	// struct ethtool_gfeatures, and a block of four words for every 32 features.
	const available, active, blockWords = 0, 2, 4
	blocks := (len(names) + 31) / 32
	words := append([]uint32{unix.ETHTOOL_GFEATURES, uint32(blocks)}, make([]uint32, blockWords*blocks)...)
	if err := ioctl(device, unsafe.Pointer(&words[0])); err != nil {
		return nil, err
	}
	features := map[string]Feature{}
	for bit, name := range names {
		block, mask := words[2+bit/32*blockWords:], uint32(1)<<(bit%32)
		features[name] = Feature{On: block[active]&mask != 0, Changeable: block[available]&mask != 0}
	}
	return features, nil
}

func featureNames(device string) (names []string, err error) {
	info := struct {
		cmd, _ uint32
		sets   uint64
		count  uint32
	}{cmd: unix.ETHTOOL_GSSET_INFO, sets: 1 << featureSet}
	if err := ioctl(device, unsafe.Pointer(&info)); err != nil {
		return nil, err
	}
	header, _ := binary.Append(nil, binary.NativeEndian, [3]uint32{unix.ETHTOOL_GSTRINGS, featureSet, info.count})
	request := append(header, make([]byte, info.count*nameLen)...)
	if err := ioctl(device, unsafe.Pointer(&request[0])); err != nil {
		return nil, err
	}
	for rest := request[len(header):]; len(rest) > 0; rest = rest[nameLen:] {
		names = append(names, string(bytes.TrimRight(rest[:nameLen], "\x00")))
	}
	return names, nil
}

// DisableTagOffloads makes a device leave VLAN tags in the frames, both ways.
func DisableTagOffloads(device string) error { return clearFlags(device, flagRxVLAN|flagTxVLAN) }

// DisableTagStripping makes a device leave VLAN tags in the frames that it receives.
func DisableTagStripping(device string) error { return clearFlags(device, flagRxVLAN) }

func clearFlags(device string, cleared uint32) error {
	flags := value{cmd: unix.ETHTOOL_GFLAGS}
	if err := ioctl(device, unsafe.Pointer(&flags)); err != nil {
		return err
	}
	return ioctl(device, unsafe.Pointer(&value{cmd: unix.ETHTOOL_SFLAGS, data: flags.data &^ cleared}))
}
