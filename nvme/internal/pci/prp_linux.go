package pci

import (
	"unsafe"

	"github.com/duet/duet/nvme/internal/spec"
)

const (
	prpSize     = 8
	prpsPerPage = spec.PageSize / prpSize
	// prpStep is how many pages of data lie between the starts of two pages of the table.
	prpStep = prpsPerPage / 2
	// maxTransfer is the most whose list fits in a page of the table wherever it starts.
	maxTransfer = prpStep * spec.PageSize
)

// A prpTable describes the data memory to the controller.
//
// The IOMMU makes that memory one run of addresses, so every PRP list is a run
// of the list of all its pages, which is written once. A list must not cross a
// page, where the controller would look for a link. So each page of the table
// repeats the second half of the one before, and lists start in first halves.
type prpTable struct {
	data  region
	table uint64
}

func prpTableSize(memory int) int { return (memory/maxTransfer + 1) * spec.PageSize }

func newPRPTable(data, table region) prpTable {
	entries := view[uint64](table)
	for i := range entries {
		if offset := (i/prpsPerPage*prpStep + i%prpsPerPage) * spec.PageSize; offset < len(data.bytes) {
			entries[i] = data.address + uint64(offset)
		}
	}
	return prpTable{data, table.address}
}

// pointers returns PRP1 and PRP2 for data, which lies in the data memory.
func (t *prpTable) pointers(data []byte) (first, second uint64) {
	offset := uint64(uintptr(unsafe.Pointer(unsafe.SliceData(data))) - uintptr(unsafe.Pointer(unsafe.SliceData(t.data.bytes))))
	first = t.data.address + offset
	nextPage := offset/spec.PageSize + 1
	switch reach := offset%spec.PageSize + uint64(len(data)); {
	case reach <= spec.PageSize:
		return first, 0
	case reach <= 2*spec.PageSize:
		return first, t.data.address + nextPage*spec.PageSize
	}
	return first, t.table + nextPage/prpStep*spec.PageSize + nextPage%prpStep*prpSize
}
