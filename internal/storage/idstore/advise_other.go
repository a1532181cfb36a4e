//go:build unix && !linux

package idstore

func adviseHuge([]byte) {}
