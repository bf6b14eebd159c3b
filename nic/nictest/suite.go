package nictest

import (
	"net/netip"
	"testing"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// Config is the link that one test asks for.
type Config struct {
	// MTU is what the device must be set to: 1500 or 9000.
	MTU int
	// Options go to the driver. A device whose queues are fixed when it is
	// made should be made with Options.Queues of them.
	Options driver.Options
}

// A Harness is a fresh link and what the suite needs around it.
type Harness struct {
	// Link is the link under test. The suite closes it, once.
	Link nic.Link
	// Wire is its far end.
	Wire Wire
	// InMemory says that offloaded frames reach the wire as they were staged,
	// uncut and unsummed, and that the link may vouch for any frame it receives.
	InMemory bool
	// Filterer, if not nil, sets the filter of a link that cannot itself.
	Filterer nic.Filterer
	// CountsOverflow says that the link's drops include the frames that found its queue full.
	CountsOverflow bool
	// SetUp, if not nil, takes the device down or brings it up.
	SetUp func(up bool) error
	// Remove, if not nil, takes the device away for good.
	Remove func() error
}

// An Opener makes a harness. It releases all but the link with t.Cleanup, and
// may skip a configuration that the driver does not have.
type Opener func(t *testing.T, c Config) Harness

var (
	linkAddr  = netip.MustParseAddr("198.18.0.2")
	farAddr   = netip.MustParseAddr("198.18.0.1")
	linkAddr6 = netip.MustParseAddr("2001:2::2")
	farAddr6  = netip.MustParseAddr("2001:2::1")
)

func config(mtu, queues int) Config {
	return Config{MTU: mtu, Options: driver.Options{Addrs: []netip.Addr{linkAddr}, Queues: queues}}
}

func config6(mtu int) Config {
	return Config{MTU: mtu, Options: driver.Options{Addrs: []netip.Addr{linkAddr6}, Queues: 1}}
}

// Run checks the contract of [nic.Link] and [nic.Queue], with a new harness
// for each subtest. It counts the process's allocations and descriptors, so
// it must not run beside other tests.
func Run(t *testing.T, open Opener) {
	plain, jumbo, spread := config(1500, 1), config(nic.MaxMTU, 1), config(1500, 4)
	for _, test := range []struct {
		name   string
		config Config
		run    func(*fixture)
	}{
		{"Info", plain, testInfo},
		{"InfoJumbo", jumbo, testInfo},
		{"Sizes", plain, testSizes},
		{"SizesJumbo", jumbo, testSizes},
		{"ARP", plain, testARP},
		{"Batches", plain, testBatches},
		{"BatchesJumbo", jumbo, testBatches},
		{"HeldFramesSurvive", plain, testHeldFramesSurvive},
		{"ReceiveOverflow", plain, testReceiveOverflow},
		{"ReceiveOverflowJumbo", jumbo, testReceiveOverflow},
		{"TransmitBurst", plain, testTransmitBurst},
		{"TransmitBurstJumbo", jumbo, testTransmitBurst},
		{"EveryQueueReceives", spread, testEveryQueueReceives},
		{"EveryQueueTransmits", spread, testEveryQueueTransmits},
		{"NoLostWakeUp", plain, testNoLostWakeUp},
		{"ArmDuringWait", plain, testArmDuringWait},
		{"IdleWaitSleeps", plain, testIdleWaitSleeps},
		{"CloseEndsWait", spread, testCloseEndsWait},
		{"FlushedFramesOutliveClose", plain, testFlushedFramesOutliveClose},
		{"CorruptFrameIsNotGood", plain, testCorruptFrameIsNotGood},
		{"ChecksumOffload", plain, testChecksumOffload},
		{"SegmentationOffload", plain, testSegmentationOffload},
		{"RunsOfDatagrams", plain, testRunsOfDatagrams},
		{"IPv6", config6(1500), testEverythingOnce},
		{"AddressComesLater", Config{MTU: 1500, Options: driver.Options{Queues: 1}}, testAddressComesLater},
		{"NoAllocation", plain, testNoAllocation},
		{"NoAllocationJumbo", jumbo, testNoAllocation},
		{"DownAndUp", plain, testDownAndUp},
		{"Carrier", plain, testCarrier},
		{"CarrierEndsWithClose", plain, testCarrierEndsWithClose},
		{"Descriptor", plain, testDescriptor},
		{"RemovalEndsWait", plain, testRemovalEndsWait},
		{"RemovalFailsPolling", plain, testRemovalFailsPolling},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(newFixture(t, open, test.config)) })
	}
	t.Run("NoDescriptorLeak", func(t *testing.T) { testNoDescriptorLeak(t, open, spread) })
}
