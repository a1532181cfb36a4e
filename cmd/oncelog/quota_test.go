package main

import (
	"strings"
	"testing"
)

func TestQuotasAreSetListedAndRemoved(t *testing.T) {
	c := newCLI(t)
	c.ok("quota", "set", "user=shop", "producer_byte_rate=10MiB", "request_percentage=12.5")
	mentions(t, c.stderr, "without --auth")
	c.ok("quota", "set", "user=*", "client-id=importer", "consumer_byte_rate=2KiB")
	mentions(t, c.ok("quota", "list"), "shop - 10.0 MiB/s - 12.5%")
	mentions(t, c.ok("quota", "list"), "* importer - 2.0 KiB/s -")

	c.fails(exitUsage, "enforces no quota", "quota", "set", "user=shop", "controller_mutation_rate=5")
	c.fails(exitUsage, "user=NAME", "quota", "set", "producer_byte_rate=5")
	c.fails(exitUsage, "with a name", "quota", "set", "user=", "client-id=a", "producer_byte_rate=5")
	c.fails(exitFailure, "must be", "quota", "set", "user=shop", "consumer_byte_rate=1", "producer_byte_rate=0")
	c.fails(exitFailure, "enforces no quota", "quota", "remove", "user=shop", "producer_rate")

	c.ok("quota", "remove", "user=shop", "request_percentage")
	mentions(t, c.ok("quota", "list"), "shop - 10.0 MiB/s - -")
	c.ok("quota", "remove", "user=shop")
	if listed := c.ok("quota", "list"); strings.Contains(listed, "shop") {
		t.Errorf("a removed quota is listed: %s", listed)
	}
}
