//go:build !unix

package main

import "os/exec"

// supervisor only runs commands where there are no process groups.
type supervisor struct{}

func supervise(int) (*supervisor, error) { return new(supervisor), nil }

func (*supervisor) run(cmd *exec.Cmd) error { return cmd.Run() }

func (*supervisor) close() {}
