package vfs

const DescriptorPatience = descriptorPatience
