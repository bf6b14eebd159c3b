// Package forward moves frames between a link and applications' rings. It
// keeps nothing that matters between turns: ring positions are in the rings
// and ports in the portmap, so a new [Forwarder] carries on where a dead one stopped.
//
// It trusts no application. Their memory is only ever a fetchcache.Memory, and
// a frame is checked and copied in one call of the cache, so what was checked
// is what is sent.
//
// A Forwarder serves one goroutine at a time. For more cores each gets a
// [Forwarder.Sibling], with queues of the link and of every application to itself.
package forward
