package nvme_test

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nvme"
)

// Status is an alias, so a method added to the internal type would be public for ever.
func TestStatusHasOnlyItsDocumentedMethods(t *testing.T) {
	var names []string
	for method := range reflect.TypeFor[*nvme.Status]().Methods() {
		names = append(names, method.Name)
	}
	assert.Equal(t, []string{"Error", "Is", "Timeout"}, names)
}
