// Package registry decides who may have which port and address of netd's, and writes the result to the port map.
//
// A [Registry] has a [Tenant] for each program and finisher. A tenant on the shared addresses holds bound
// ports and blocks of ephemeral ports, within its user's quotas. Any other tenant holds addresses of the pool.
//
// The package does no I/O of its own and has no lock. The keeper calls it under the keeper's lock.
package registry
