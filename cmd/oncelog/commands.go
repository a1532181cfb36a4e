package main

import "github.com/spf13/cobra"

// builder makes a command for one run of the program.
type builder func(*app) *cobra.Command

// commands lists the top-level commands, each with its subcommands. One without RunE only names its subcommands.
var commands = []struct {
	build       builder
	subcommands []builder
}{
	{newACL, []builder{newACLAdd, newACLList, newACLRemove}},
	{newBackup, nil},
	{newBench, nil},
	{newCluster, []builder{newClusterStatus, newClusterMove, newClusterDrain, newClusterRemove, newClusterRecover}},
	{newConsume, nil},
	{newCursor, []builder{newCursorList, newCursorDescribe, newCursorDelete, newCursorSeek, newCursorSkip}},
	{newDev, nil},
	{newDump, nil},
	{newExport, []builder{newExportSlait}},
	{newIDs, append([]builder{newIDsCreate, newIDsList, newIDsDescribe, newIDsAlter, newIDsDelete, newIDsRotateKey}, idsCalls()...)},
	{newImport, []builder{newImportSlait}},
	{newMirror, []builder{newMirrorCreate, newMirrorList, newMirrorStatus, newMirrorVerify, newMirrorPromote, newMirrorPause, newMirrorResume, newMirrorAlter, newMirrorDelete}},
	{newProduce, nil},
	{newQueue, []builder{newQueueList, newQueueDescribe, newQueueAlter, newQueueSeek, newQueueDelete, newQueueDead, newQueueRetry, newQueueDiscard}},
	{newQuota, []builder{newQuotaSet, newQuotaList, newQuotaRemove}},
	{newRestore, nil},
	{newServe, nil},
	{newStatus, nil},
	{newTopic, []builder{newTopicCreate, newTopicList, newTopicDescribe, newTopicAlter, newTopicDelete, newTopicTruncate, newTopicClean, newTopicErase, newTopicDefaults}},
	{newTxn, []builder{newTxnList, newTxnAbort}},
	{newUser, []builder{newUserAdd, newUserList, newUserDelete}},
	{newVerify, nil},
	{newVersion, nil},
}
