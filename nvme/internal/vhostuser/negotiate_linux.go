package vhostuser

import (
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/duet/duet/nvme/internal/block"
)

const (
	featureSizeMax     = 1 << 1
	featureReadOnly    = 1 << 5
	featureBlockSize   = 1 << 6
	featureFlush       = 1 << 9
	featureMultiQueue  = 1 << 12
	featureDiscard     = 1 << 13
	featureWriteZeroes = 1 << 14
	featureProtocol    = 1 << 30
	featureVersion1    = 1 << 32

	neededFeatures = featureProtocol | featureVersion1
	usedFeatures   = neededFeatures | featureSizeMax | featureReadOnly | featureBlockSize |
		featureFlush | featureMultiQueue | featureDiscard | featureWriteZeroes

	protocolMultiQueue = 1 << 0
	protocolConfig     = 1 << 9
)

// Offsets in virtio_blk_config (§5.2.4). QEMU aborts if asked for more than its own structure holds.
const (
	configCapacity   = 0
	configSizeMax    = 8
	configBlockSize  = 20
	configQueues     = 34
	configMaxDiscard = 36
	configMaxZeroes  = 48
	configLen        = 60

	configHeaderLen = 12 // offset, size and flags
)

const (
	sectorSize = 512
	// maxTransfer is SPDK's own limit, and the shared memory that each command takes.
	maxTransfer = 128 << 10
	maxErase    = 1 << 30
)

// A disk is what a back end says that it serves.
type disk struct {
	features               uint64 // that both sides have
	size, maxErase         int64
	blockSize, maxTransfer int
	virtqueues             int
}

func (d disk) has(feature uint64) bool { return d.features&feature != 0 }

// A requester sends requests to the back end. It keeps its first error, and from then on sends nothing and returns zeroes.
type requester struct {
	peer io.ReadWriter
	err  error
}

func (d *requester) send(r request, payload []byte) {
	if d.err == nil {
		_, d.err = d.peer.Write(encode(r, payload))
	}
}

func (d *requester) query(r request, payload []byte, size int) (reply []byte) {
	if d.send(r, payload); d.err == nil {
		reply, d.err = readReply(d.peer, r, size)
	}
	if d.err != nil {
		return make([]byte, size)
	}
	return reply
}

func (d *requester) queryWord(r request) uint64 { return le.Uint64(d.query(r, nil, 8)) }

var errTooOld = errors.New("the back end lacks virtio 1.0 or GET_CONFIG; name the socket of a current vhost-user-blk target")

// negotiate is the first half of the handshake, which passes no descriptor.
func (d *requester) negotiate() (disk, error) {
	features := d.queryWord(getFeatures) & usedFeatures
	if d.err == nil && features&neededFeatures != neededFeatures {
		return disk{}, errTooOld
	}
	protocol := d.queryWord(getProtocolFeatures) & (protocolMultiQueue | protocolConfig)
	if d.err == nil && protocol&protocolConfig == 0 {
		return disk{}, errTooOld
	}
	d.send(setProtocolFeatures, words(protocol))
	virtqueues := uint64(1)
	if protocol&protocolMultiQueue != 0 {
		virtqueues = d.queryWord(getQueueNum)
	}
	d.send(setOwner, nil)
	asked := make([]byte, configHeaderLen+configLen)
	le.PutUint32(asked[4:], configLen)
	config := d.query(getConfig, asked, len(asked))[configHeaderLen:]
	if d.err != nil {
		return disk{}, d.err
	}
	return parseConfig(config, features, virtqueues)
}

func parseConfig(config []byte, features, virtqueues uint64) (disk, error) {
	d := disk{features: features, blockSize: sectorSize, maxTransfer: maxTransfer, maxErase: maxErase, virtqueues: 1}
	if d.has(featureBlockSize) {
		d.blockSize = int(le.Uint32(config[configBlockSize:]))
	}
	// QEMU offers the feature, and means no limit by zero.
	if limit := int(le.Uint32(config[configSizeMax:])); d.has(featureSizeMax) && limit != 0 {
		d.maxTransfer = min(d.maxTransfer, limit)
	}
	if d.has(featureMultiQueue) {
		d.virtqueues = max(1, int(min(virtqueues, uint64(le.Uint16(config[configQueues:])))))
	}
	for feature, at := range map[uint64]int{featureDiscard: configMaxDiscard, featureWriteZeroes: configMaxZeroes} {
		if limit := int64(le.Uint32(config[at:])) * sectorSize; d.has(feature) && limit != 0 {
			d.maxErase = min(d.maxErase, limit)
		}
	}
	sectors := le.Uint64(config[configCapacity:])
	if sectors == 0 || sectors > math.MaxInt64/sectorSize {
		return disk{}, fmt.Errorf("the back end serves %d sectors; attach a disk to it", sectors)
	}
	if d.blockSize < sectorSize || d.blockSize > d.maxTransfer || d.blockSize&(d.blockSize-1) != 0 {
		return disk{}, fmt.Errorf("the back end has blocks of %d bytes and transfers of %d; serve blocks of 512 or 4096", d.blockSize, d.maxTransfer)
	}
	d.size = int64(sectors) * sectorSize &^ int64(d.blockSize-1)
	return d, nil
}

func (d disk) info() block.Info {
	return block.Info{
		Transport: "vhost-user", Size: d.size, BlockSize: d.blockSize, MaxTransfer: d.maxTransfer, MaxErase: d.maxErase,
		ReadOnly: d.has(featureReadOnly), WriteCache: d.has(featureFlush),
		Discard: d.has(featureDiscard), WriteZeroes: d.has(featureWriteZeroes),
	}
}
