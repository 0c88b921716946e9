// An ordered set whose nodes live in their owners, so that no operation allocates or fails. It can
// also find the first node of at least some size, which serves best fit and first fit alike.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct tree_key {
    uint64_t major;
    uint64_t minor;
} tree_key;

typedef struct tree_node {
    tree_key key;
    int64_t size;
    int64_t largest; // Of the sizes here and below.
    uint64_t priority;
    struct tree_node *parent;
    struct tree_node *children[2];
} tree_node;

typedef struct tree {
    tree_node *root;
    uint64_t seed;
} tree;

#define TREE_OWNER(node, type, field) ((type *)((char *)(node) - (ptrdiff_t)offsetof(type, field)))

void tree_insert(tree *set, tree_node *node, tree_key key, int64_t size);
void tree_remove(tree *set, tree_node *node);

// These give null if there is no such node.
tree_node *tree_first_of_size(const tree *set, int64_t least);
tree_node *tree_last_up_to(const tree *set, tree_key key);
tree_node *tree_next(tree_node *node);
